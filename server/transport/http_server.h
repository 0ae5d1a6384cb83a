// Serves a few pages of text over HTTP/1.1, for scrapers, proxies and probes.
#pragma once

#include <functional>
#include <map>
#include <string>

#include <absl/status/statusor.h>
#include <boost/asio/io_context.hpp>

namespace tensord {

struct Page {
  int status;
  std::string text;
};

// By path.
using Pages = std::map<std::string, std::function<Page()>, std::less<>>;

// Serves for as long as `events` runs, on its thread. Returns HOST:PORT, with the port that was
// bound.
absl::StatusOr<std::string> ServeHttp(boost::asio::io_context& events, const std::string& address,
                                      Pages pages);

}  // namespace tensord
