// tensorctl: the command line of tensord.
#include <cstdio>

#include <absl/strings/match.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "client/cli/command_line.h"
#include "kernels/core/files.h"
#include "kernels/core/reason.h"

int main(int argc, char** argv) try {
  // Or a socket would take the place of a closed stream. These fail as that would.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
  const tensord::CommandLine line = tensord::ParseCommandLine(argc, argv);
  absl::Status status = line.command(line);
  status.Update(tensord::FlushPrinted());
  if (status.ok()) return 0;
  fmt::print(stderr, "tensorctl: {}\n", std::string(status.message()));
  const tensord::Reason reason = tensord::ReasonOf(status);
  const bool unreachable = absl::IsUnavailable(status) && reason == tensord::Reason::kUnspecified;
  const auto says = [&](const char* text) { return absl::StrContains(status.message(), text); };
  if (unreachable && (says("Connection refused") || says("No such file") || says("DNS"))) {
    fmt::print(stderr, "No server answers at {} now. Start one with `tensord`, or use --server.\n",
               line.server);
  } else if (unreachable) {
    fmt::print(
        stderr,
        "The connection to {} failed. If that server is up, check --tls, --tls-ca, --client-cert "
        "and --client-key against its own flags, and that its certificate names this host.\n",
        line.server);
  } else if (reason == tensord::Reason::kCredentials) {
    fmt::print(stderr, "The token is read from --token-file, or else from TENSORD_TOKEN.\n");
  }
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensorctl: %s\n", error.what());
  return 1;
}
