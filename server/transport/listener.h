// Accepts the server's connections. gRPC's own listener knows no limit, and in 1.51 it stops for
// good once the descriptors have run out.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>
#include <poll.h>
#include <sys/socket.h>

#include "server/transport/connections.h"

namespace tensord {

// It has a thread of its own, on which it also sweeps the connections.
class Listener {
 public:
  // Takes over a connected socket.
  using Serve = std::function<void(int socket, const std::shared_ptr<Connections::Connection>&)>;

  ~Listener();

  // Before Start, for each address, which is HOST:PORT or unix:PATH. Returns it with the port that
  // was really bound.
  absl::StatusOr<std::string> Bind(const std::string& address, const Serve& serve);

  // `connections` outlives this.
  void Start(Connections& connections);

  // Whether a client waits that cannot be let in.
  bool is_full() const { return is_full_; }

 private:
  absl::StatusOr<std::string> BindPath(const std::string& path);
  absl::StatusOr<std::string> BindPort(const std::string& host, const std::string& port);
  // Returns errno, or zero.
  int Listen(const sockaddr* address, socklen_t size);
  void Run(const std::stop_token& stop, Connections& connections);

  std::string path_;  // Of a Unix socket that is ours to remove.
  std::vector<pollfd> sockets_;
  std::vector<Serve> serves_;  // By socket.
  std::atomic<bool> is_full_ = false;
  std::jthread thread_;
};

}  // namespace tensord
