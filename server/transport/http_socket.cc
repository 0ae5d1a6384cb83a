#include "server/transport/http_socket.h"

#include <chrono>
#include <limits>
#include <utility>

#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

namespace tensord {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

}  // namespace

HttpSocket::HttpSocket(asio::ip::tcp::socket socket, asio::ssl::context* tls,
                       std::stop_source ended)
    : socket_(std::move(socket)), ended_(std::move(ended)) {
  if (tls != nullptr) tls_.emplace(socket_, *tls);
}

Task<> HttpSocket::Switch() {
  co_await Completion([executor = executor_](Tag* tag) {
    asio::dispatch(executor, [tag] { tag->Complete(true); });
  });
}

void HttpSocket::Close() {
  asio::post(executor_, [self = shared_from_this()] {
    error_code ignored;
    std::ignore = self->socket_.close(ignored);
    self->ended_.request_stop();
  });
}

void HttpSocket::Interrupt() {
  asio::post(executor_, [self = shared_from_this()] {
    if (self->reader_ == nullptr) return self->Close();
    self->ended_.request_stop();
    std::exchange(self->reader_, nullptr)->Complete(false);
  });
}

Task<bool> HttpSocket::Handshake() {
  if (!tls_) co_return true;
  co_return co_await Completion([&tls = *tls_](Tag* tag) {
    tls.async_handshake(asio::ssl::stream_base::server,
                        [tag](error_code error) { tag->Complete(!error); });
  });
}

template <class Keep>
void HttpSocket::BeginRead(asio::mutable_buffer room, Keep keep) {
  is_reading_ = true;
  auto on_read = [this, self = shared_from_this(), keep](error_code error, size_t count) {
    is_reading_ = false;
    keep(count);
    if (error) ended_.request_stop();
    reader_ != nullptr ? std::exchange(reader_, nullptr)->Complete(!error) : ReadAhead();
  };
  tls_ ? tls_->async_read_some(room, std::move(on_read))
       : socket_.async_read_some(room, std::move(on_read));
}

Task<bool> HttpSocket::Read(size_t size) {
  if (ended_.stop_requested()) co_return false;
  if (!is_reading_) BeginRead(received_.prepare(size), [this](size_t n) { received_.commit(n); });
  co_return co_await Completion([this](Tag* tag) { reader_ = tag; });
}

void HttpSocket::ReadAhead() {
  constexpr size_t kMostAhead = 32 << 10;
  if (is_reading_ || ended_.stop_requested() || received_.size() > kMostAhead) return;
  // Not straight into received_, which may be consumed meanwhile.
  BeginRead(asio::buffer(ahead_), [this](size_t count) {
    received_.commit(asio::buffer_copy(received_.prepare(count), asio::buffer(ahead_)));
  });
}

Task<bool> HttpSocket::Write(const std::vector<asio::const_buffer>& buffers) {
  co_return co_await Completion([&](Tag* tag) {
    // Asio's default is 64 KiB for each system call.
    const auto all = [](error_code error, size_t) -> size_t {
      return error ? 0 : std::numeric_limits<int>::max();
    };
    const auto on_written = [tag](error_code error, size_t) { tag->Complete(!error); };
    tls_ ? asio::async_write(*tls_, buffers, all, on_written)
         : asio::async_write(socket_, buffers, all, on_written);
  });
}

Task<> HttpSocket::Linger() {
  constexpr auto kLongest = std::chrono::seconds(30);
  constexpr size_t kAtOnce = 16 << 10;
  error_code ignored;
  std::ignore = socket_.shutdown(asio::socket_base::shutdown_send, ignored);
  asio::steady_timer timer(executor_, kLongest);
  timer.async_wait([self = shared_from_this()](error_code cancelled) {
    if (!cancelled) self->Close();
  });
  for (bool open = true; open; received_.clear()) open = co_await Read(kAtOnce);
}

}  // namespace tensord
