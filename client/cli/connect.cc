#include "client/cli/connect.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"
#include "proto/metadata.h"

namespace tensord {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// On a terminal, one line that is written over. Elsewhere, a line every few seconds.
class Progress {
 public:
  explicit Progress(std::string label) : label_(std::move(label)) {}

  void operator()(size_t bytes, size_t total) {
    const Clock::time_point now = Clock::now();
    const bool is_long = total >= kLongBytes || now - start_ > 1s;
    const bool finished = bytes == total;
    if (!is_long || (!finished && now < next_)) return;
    next_ = now + (on_terminal_ ? 100ms : 3s);
    const double seconds = std::max(std::chrono::duration<double>(now - start_).count(), 1e-3);
    fmt::print(stderr, "{}{}: {} of {} ({}%), {}/s{}", on_terminal_ ? "\r\x1b[K" : "", label_,
               FormatBytes(bytes), FormatBytes(total), total == 0 ? 100 : 100 * bytes / total,
               FormatBytes(static_cast<size_t>(static_cast<double>(bytes) / seconds)),
               on_terminal_ && !finished ? "" : "\n");
  }

 private:
  static constexpr size_t kLongBytes = 256 << 20;

  std::string label_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_;
};

absl::StatusOr<std::string> ReadPem(const std::string& path, const std::string& label) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (!absl::StrContains(text, label + "-----")) {
    return Error(Reason::kMalformed, "{} is not a PEM file with a {}", path,
                 absl::AsciiStrToLower(label));
  }
  return text;
}

}  // namespace

CallOptions OptionsOf(const CommandLine& line) {
  CallOptions options{.device = line.device,
                      .store_as = line.store_as,
                      .inline_limit = line.inline_limit,
                      .release = line.release,
                      .durable = true};
  if (line.timeout > 0) {
    options.timeout =
        std::chrono::milliseconds(static_cast<int64_t>(std::ceil(line.timeout * 1e3)));
  }
  return options;
}

CallOptions OptionsWithProgress(const CommandLine& line, const std::string& label) {
  CallOptions options = OptionsOf(line);
  options.progress = Progress(label);
  return options;
}

absl::StatusOr<Client> Connect(const CommandLine& line) {
  Credentials credentials = Credentials::FromEnvironment();
  if (!line.token_file.empty()) {
    ASSIGN_OR_RETURN(credentials.token, ReadText(line.token_file));
  }
  absl::StripAsciiWhitespace(&credentials.token);
  credentials.insecure = line.insecure;
  if (line.tls || !line.tls_ca.empty() || !line.client_cert.empty()) {
    Credentials::Tls& tls = credentials.tls.emplace();
    ASSIGN_OR_RETURN(tls.ca, ReadPem(line.tls_ca, "CERTIFICATE"));
    ASSIGN_OR_RETURN(tls.cert, ReadPem(line.client_cert, "CERTIFICATE"));
    ASSIGN_OR_RETURN(tls.key, ReadPem(line.client_key, "PRIVATE KEY"));
    if (tls.cert.empty() != tls.key.empty()) {
      return Error(Reason::kMalformed, "--client-cert and --client-key go together");
    }
  }
  const Client client(line.server, credentials);
  return line.retries ? client.WithRetries(*line.retries) : client;
}

absl::StatusOr<Session> JoinSession(const CommandLine& line) {
  if (line.session.empty()) {
    return Error(Reason::kSessionNotFound,
                 "this needs a session; open one with: export TENSORD_SESSION=$(tensorctl open)");
  }
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  return client.OpenSession(
      {.id = line.session, .must_exist = true, .timeout = OptionsOf(line).timeout});
}

absl::StatusOr<Client> ConnectFor(const CommandLine& line, bool needs_session) {
  if (!needs_session) return Connect(line);
  return JoinSession(line);
}

bool NeedsSession(const CommandLine& line, const std::vector<Operand>& operands) {
  return !line.store_as.empty() || !line.release.empty() ||
         std::ranges::any_of(operands, [](const Operand& x) {
           const auto* remote = std::get_if<RemoteTensor>(&x);
           return remote != nullptr && !IsShared(remote->name);
         });
}

}  // namespace tensord
