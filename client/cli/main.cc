// tensorctl: the command line of tensord.
#include <cstdio>

#include <fmt/core.h>

#include "client/cli/command_line.h"
#include "kernels/core/reason.h"

int main(int argc, char** argv) try {
  const tensord::CommandLine line = tensord::ParseCommandLine(argc, argv);
  const absl::Status status = line.command(line);
  if (status.ok()) return std::fflush(stdout) == 0 ? 0 : 1;
  fmt::print(stderr, "tensorctl: {}\n", std::string(status.message()));
  const tensord::Reason reason = tensord::ReasonOf(status);
  if (absl::IsUnavailable(status) && reason == tensord::Reason::kUnspecified) {
    fmt::print(stderr,
               "No server answers at {} now. Start one with `tensord`, or use --server. If one "
               "runs there, "
               "it and --tls, --tls-ca or --client-cert disagree.\n",
               line.server);
  } else if (reason == tensord::Reason::kCredentials) {
    fmt::print(stderr, "The token is read from --token-file, or else from TENSORD_TOKEN.\n");
  }
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensorctl: %s\n", error.what());
  return 1;
}
