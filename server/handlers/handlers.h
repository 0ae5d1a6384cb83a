// The handler of each call that has one request and one reply.
#pragma once

#include <absl/status/status.h>

#include "server/handlers/service.h"

namespace tensord::handlers {

// compute.cc
absl::Status Execute(Call& call);
absl::Status Run(Call& call);
absl::Status Explain(Call& call);
// One request of a Stream. On success, the reply is a StreamResponse.
absl::Status Streamed(Call& call, bool previous_failed);

// session_handlers.cc
absl::Status OpenSession(Call& call);
absl::Status GetSession(Call& call);
absl::Status CloseSession(Call& call);
absl::Status LeaveSession(Call& call);
absl::Status Release(Call& call);

// describe.cc
absl::Status ListOps(Call& call);
absl::Status GetServerInfo(Call& call);

}  // namespace tensord::handlers
