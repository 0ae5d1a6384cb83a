// What each tensorctl command does. Results go to standard output.
#pragma once

#include <absl/status/status.h>

#include "client/cli/command_line.h"

namespace tensord {

// compute_commands.cc
absl::Status Run(const CommandLine& line);  // An op, a graph or a model.
absl::Status RunStream(const CommandLine& line);
absl::Status ExplainGraph(const CommandLine& line);

// session_commands.cc
absl::Status OpenSession(const CommandLine& line);
absl::Status CloseSession(const CommandLine& line);
absl::Status ListTensors(const CommandLine& line);
absl::Status UploadTensor(const CommandLine& line);
absl::Status DownloadTensor(const CommandLine& line);
absl::Status ReleaseTensors(const CommandLine& line);

// server_commands.cc
absl::Status ShowOps(const CommandLine& line);
absl::Status ShowModels(const CommandLine& line);
absl::Status ShowInfo(const CommandLine& line);
absl::Status ShowHealth(const CommandLine& line);

}  // namespace tensord
