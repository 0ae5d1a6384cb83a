#include "client/cli/healthz.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <boost/asio/ip/tcp.hpp>

#include "kernels/core/errors.h"

namespace tensord {

absl::Status CheckHealthz(const std::string& address, std::chrono::milliseconds timeout) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.VirtualCall): Boost's stream, as it is destroyed.
  if (colon == 0 || colon == address.npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return Error(Reason::kMalformed, "--healthz: expected HOST:PORT, not {}", Quote(address));
  }
  boost::asio::ip::tcp::iostream http;
  http.expires_after(timeout);
  const std::string host = address.substr(0, colon);
  http.connect(std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")),
               std::to_string(port));
  std::string version;
  int status = 0;
  http << "GET /healthz HTTP/1.0\r\n\r\n" << std::flush;
  if (!(http >> version >> status)) {
    return absl::UnavailableError(
        fmt::format("{} does not answer over HTTP: {}", address, http.error().message()));
  }
  if (status == 200) return absl::OkStatus();
  return Error(Reason::kDraining, "the server is NOT_SERVING: /healthz answers {}", status);
}

}  // namespace tensord
