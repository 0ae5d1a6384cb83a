#include "server/transport/rest_server.h"

#include <optional>
#include <set>
#include <thread>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <unistd.h>

#include "server/transport/auth.h"
#include "server/transport/rest_connection.h"

namespace tensord {

namespace asio = boost::asio;

class RestServer::Thread {
 public:
  Thread(const Parts& parts, Poller& poller) : parts_(parts), poller_(poller) {
    if (SSL_CTX* const tls = parts.auth.tls(); tls != nullptr) {
      SSL_CTX_up_ref(tls);
      tls_.emplace(tls);
    }
    // Asio opens files of its own for its first socket, and by then there might be none to spare.
    const asio::ip::tcp::socket first(events_);
    thread_ = std::jthread([this] { events_.run(); });
  }

  void Serve(int socket, std::shared_ptr<Connections::Connection> connection) {
    asio::post(events_, [this, socket, connection = std::move(connection)] {
      if (const auto adopted = Adopt(socket, connection)) Run(adopted);
    });
  }

  void BeginStop() {
    asio::post(events_, [this] {
      for (RestConnection* connection : open_) connection->Close();
      until_stopped_.reset();
    });
  }

  void Join() { thread_.join(); }

 private:
  // Null if the system has no room for it.
  std::shared_ptr<RestConnection> Adopt(int descriptor,
                                        const std::shared_ptr<Connections::Connection>& accepted) {
    asio::ip::tcp::socket socket(events_);
    boost::system::error_code error;
    // Only opening a socket depends on the version of IP.
    if (socket.assign(asio::ip::tcp::v6(), descriptor, error)) {
      close(descriptor);
      return nullptr;
    }
    std::ignore = socket.set_option(asio::socket_base::keep_alive(true), error);
    return std::make_shared<RestConnection>(parts_, poller_, std::move(socket),
                                            tls_ ? &*tls_ : nullptr, accepted);
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine keeps its own.
  Detached Run(std::shared_ptr<RestConnection> connection) {
    const auto while_on_a_worker = asio::make_work_guard(events_);
    open_.insert(connection.get());
    co_await connection->Serve();
    open_.erase(connection.get());
  }

  const Parts& parts_;
  Poller& poller_;
  std::optional<asio::ssl::context> tls_;
  asio::io_context events_{1};
  asio::executor_work_guard<asio::io_context::executor_type> until_stopped_{events_.get_executor()};
  std::set<RestConnection*> open_;
  std::jthread thread_;
};

RestServer::RestServer(Parts parts, std::list<Poller>& pollers) : parts_(std::move(parts)) {
  for (Poller& poller : pollers) threads_.push_back(std::make_unique<Thread>(parts_, poller));
}

RestServer::~RestServer() = default;

void RestServer::Serve(int socket, std::shared_ptr<Connections::Connection> connection) {
  threads_[served_++ % threads_.size()]->Serve(socket, std::move(connection));
}

void RestServer::Stop() {
  for (const auto& thread : threads_) thread->BeginStop();
  for (const auto& thread : threads_) thread->Join();
}

}  // namespace tensord
