// From a command line to a client and its options.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "client/cli/command_line.h"
#include "tensord/client.h"

namespace tensord {

CallOptions OptionsOf(const CommandLine& line);

// The same for a transfer, whose progress is shown on standard error if it is long.
CallOptions OptionsWithProgress(const CommandLine& line, const std::string& label);

// With no session.
absl::StatusOr<Client> Connect(const CommandLine& line);

// Fails unless the line names a session, and that is open.
absl::StatusOr<Session> JoinSession(const CommandLine& line);

// In the line's session if the line has any use for one.
absl::StatusOr<Client> ConnectFor(const CommandLine& line, bool needs_session);
bool NeedsSession(const CommandLine& line, const std::vector<Operand>& operands);

}  // namespace tensord
