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
  using Serve = std::function<void(int socket)>;

  // HOST:PORT or unix:PATH.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& address);
  ~Listener();

  // With the port that was really bound.
  const std::string& address() const { return address_; }

  // `connections` outlives this.
  void Start(Connections& connections, Serve serve);

  // Whether a client waits that cannot be let in.
  bool is_full() const { return is_full_; }

 private:
  absl::Status BindPath(const std::string& path);
  absl::Status BindPort(const std::string& host, const std::string& port);
  // Returns errno, or zero.
  int Listen(const sockaddr* address, socklen_t size);
  void Run(const std::stop_token& stop, Connections& connections, const Serve& serve);

  std::string address_;
  std::string path_;  // Of a Unix socket that is ours to remove.
  std::vector<pollfd> sockets_;
  std::atomic<bool> is_full_ = false;
  std::jthread thread_;
};

}  // namespace tensord
