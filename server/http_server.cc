#include "server/http_server.h"

#include <list>
#include <memory>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;

// Past this, a new connection closes the oldest. So idle ones can neither pile up nor shut out a
// probe.
constexpr size_t kMaxConnections = 128;

// One request. The headers are limited to 8 KiB, and any error just ends the connection.
asio::awaitable<void> Answer(std::shared_ptr<tcp::socket> socket,
                             std::shared_ptr<const Pages> pages) {
  boost::beast::flat_buffer buffer;
  http::request<http::empty_body> request;
  co_await http::async_read(*socket, buffer, request, asio::use_awaitable);
  const std::string_view target(request.target().data(), request.target().size());
  const auto found = pages->find(target.substr(0, target.find('?')));
  Page page =
      found == pages->end() ? Page{404, "there are /metrics and /healthz\n"} : found->second();
  http::response<http::string_body> response(static_cast<http::status>(page.status),
                                             request.version(), std::move(page.text));
  response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  response.keep_alive(false);
  response.prepare_payload();
  if (request.method() == http::verb::head) response.body().clear();
  co_await http::async_write(*socket, response, asio::use_awaitable);
}

asio::awaitable<void> Accept(tcp::acceptor acceptor, std::shared_ptr<const Pages> pages) {
  std::list<std::weak_ptr<tcp::socket>> open;
  asio::steady_timer pause(acceptor.get_executor());
  while (true) {
    const auto socket = std::make_shared<tcp::socket>(acceptor.get_executor());
    boost::system::error_code error;
    co_await acceptor.async_accept(*socket, asio::redirect_error(asio::use_awaitable, error));
    if (error) {  // Out of files, say.
      pause.expires_after(std::chrono::milliseconds(100));
      co_await pause.async_wait(asio::use_awaitable);
      continue;
    }
    std::erase_if(open, [](const auto& other) { return other.expired(); });
    if (open.size() == kMaxConnections) {
      open.front().lock()->close(error);
      open.pop_front();
    }
    open.push_back(socket);
    asio::co_spawn(acceptor.get_executor(), Answer(socket, pages), asio::detached);
  }
}

}  // namespace

absl::StatusOr<std::string> ServeHttp(asio::io_context& events, const std::string& address,
                                      Pages pages) try {
  const std::string host = address.substr(0, address.rfind(':'));
  const std::string bare_host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  tcp::acceptor acceptor(
      events, *tcp::resolver(events).resolve(bare_host, address.substr(host.size() + 1)).begin());
  std::string bound = fmt::format("{}:{}", host, acceptor.local_endpoint().port());
  asio::co_spawn(events,
                 Accept(std::move(acceptor), std::make_shared<const Pages>(std::move(pages))),
                 asio::detached);
  return bound;
} catch (const boost::system::system_error& error) {
  return Error(Reason::kValue, "cannot serve metrics on {}: {}", address, error.code().message());
}

}  // namespace tensord
