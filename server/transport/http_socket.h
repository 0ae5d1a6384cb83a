// The bytes of one HTTP connection, with TLS or without, for a coroutine.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>

#include "server/transport/poller.h"
#include "server/transport/task.h"

namespace tensord {

// It belongs to the thread of its socket's io_context. Each method that waits goes on there, and
// returns false if the connection has ended.
class HttpSocket : public std::enable_shared_from_this<HttpSocket> {
 public:
  // `tls` may be null. `ended` is requested once the client is seen to have left.
  HttpSocket(boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls,
             std::stop_source ended);

  // What has come and has not been consumed.
  boost::beast::flat_buffer& received() { return received_; }
  // Null without TLS.
  SSL* tls() { return tls_ ? tls_->native_handle() : nullptr; }

  // From any thread.
  Task<> Switch();
  void Close();
  // Ends a Read that waits, and leaves the socket open for a last reply. If none waits, it closes.
  void Interrupt();

  Task<bool> Handshake();
  // Adds up to about `size` bytes to received().
  Task<bool> Read(size_t size);
  // Reads a little of what follows a request, since only a read shows that the client has hung up.
  void ReadAhead();
  Task<bool> Write(const std::vector<boost::asio::const_buffer>& buffers);
  // Discards what comes until the client closes, for a while. Closing with bytes unread would reset
  // the connection, and could cost the client its reply.
  Task<> Linger();

 private:
  // `keep` adds so many bytes of `room` to received_.
  template <class Keep>
  void BeginRead(boost::asio::mutable_buffer room, Keep keep);

  boost::asio::ip::tcp::socket socket_;
  const boost::asio::any_io_executor executor_ = socket_.get_executor();
  std::optional<boost::asio::ssl::stream<boost::asio::ip::tcp::socket&>> tls_;
  std::stop_source ended_;
  boost::beast::flat_buffer received_;
  std::array<char, 4 << 10> ahead_{};
  bool is_reading_ = false;
  // The coroutine that waits for the read, if one does.
  Tag* reader_ = nullptr;
};

}  // namespace tensord
