// What each tensorctl command does. Results go to standard output.
#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>

namespace tensord {

struct CommandLine {
  std::string server;
  std::string device;
  // In seconds; 0 for none.
  double timeout = 0;
  // An op's name, or a graph's file.
  std::string subject;
  std::vector<std::string> operands;
  std::vector<std::string> attributes;
  std::vector<std::string> outputs;
  bool stats = false;
  bool dot = false;
};

absl::Status RunOp(const CommandLine& line);
absl::Status RunGraph(const CommandLine& line);
absl::Status ExplainGraph(const CommandLine& line);
absl::Status ShowOps(const CommandLine& line);
absl::Status ShowInfo(const CommandLine& line);
absl::Status ShowHealth(const CommandLine& line);

}  // namespace tensord
