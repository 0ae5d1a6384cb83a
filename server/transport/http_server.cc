#include "server/transport/http_server.h"

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "kernels/core/errors.h"
#include "server/process.h"

namespace tensord {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Past this, a new connection closes the oldest. So idle ones can neither pile up nor shut out a
// probe.
size_t MaxConnections() { return std::clamp<size_t>(MaxOpenFiles() / 8, 1, 128); }

// One request. Its headers are limited to 8 KiB, and any error just ends the connection.
struct Exchange {
  tcp::socket socket;
  boost::beast::flat_buffer buffer;
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

// Its pending operations keep it alive.
class HttpListener : public std::enable_shared_from_this<HttpListener> {
 public:
  HttpListener(tcp::acceptor acceptor, Pages pages)
      : acceptor_(std::move(acceptor)), pages_(std::move(pages)) {}

  void Accept() {
    acceptor_.async_accept([self = shared_from_this()](error_code error, tcp::socket socket) {
      if (!error) self->Read(std::make_shared<Exchange>(Exchange{std::move(socket)}));
      // Out of files, say, it must not spin.
      self->pause_.expires_after(std::chrono::milliseconds(error ? 100 : 0));
      self->pause_.async_wait([self](error_code) { self->Accept(); });
    });
  }

 private:
  void Read(const std::shared_ptr<Exchange>& exchange) {
    std::erase_if(open_, [](const auto& other) { return other.expired(); });
    if (error_code ignored; open_.size() >= MaxConnections()) {
      open_.front().lock()->socket.close(ignored);
      open_.pop_front();
    }
    open_.push_back(exchange);
    http::async_read(exchange->socket, exchange->buffer, exchange->request,
                     [self = shared_from_this(), exchange](error_code error, size_t) {
                       if (!error) self->Answer(exchange);
                     });
  }

  void Answer(const std::shared_ptr<Exchange>& exchange) const {
    auto& [socket, buffer, request, response] = *exchange;
    const std::string_view target(request.target().data(), request.target().size());
    const auto found = pages_.find(target.substr(0, target.find('?')));
    Page page =
        found == pages_.end() ? Page{404, "there are /metrics and /healthz\n"} : found->second();
    response = {static_cast<http::status>(page.status), request.version(), std::move(page.text)};
    response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    response.keep_alive(false);
    response.prepare_payload();
    if (request.method() == http::verb::head) response.body().clear();
    http::async_write(socket, response, [exchange](error_code, size_t) {});
  }

  tcp::acceptor acceptor_;
  asio::steady_timer pause_{acceptor_.get_executor()};
  Pages pages_;
  std::list<std::weak_ptr<Exchange>> open_;
};

}  // namespace

absl::StatusOr<std::string> ServeHttp(asio::io_context& events, const std::string& address,
                                      Pages pages) try {
  const std::string host = address.substr(0, address.rfind(':'));
  const std::string bare_host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  tcp::acceptor acceptor(
      events, *tcp::resolver(events).resolve(bare_host, address.substr(host.size() + 1)).begin());
  std::string bound = fmt::format("{}:{}", host, acceptor.local_endpoint().port());
  std::make_shared<HttpListener>(std::move(acceptor), std::move(pages))->Accept();
  return bound;
} catch (const boost::system::system_error& error) {
  return Error(Reason::kValue, "cannot serve metrics on {}: {}", address, error.code().message());
}

}  // namespace tensord
