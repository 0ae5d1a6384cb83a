#include "client/cli/healthz.h"

#include <regex>

#include <boost/asio/ip/tcp.hpp>

#include "kernels/core/errors.h"

namespace tensord {

absl::Status CheckHealthz(const std::string& address, std::chrono::milliseconds timeout) {
  std::smatch parts;
  if (!std::regex_match(address, parts, std::regex(R"(\[?(.+?)\]?:(\d+))"))) {
    return Error(Reason::kMalformed, "--healthz: expected HOST:PORT, not {}", Quote(address));
  }
  boost::asio::ip::tcp::iostream http;
  http.expires_after(timeout);
  http.connect(parts.str(1), parts.str(2));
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
