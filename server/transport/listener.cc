#include "server/transport/listener.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <set>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "proto/address.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

// It is at the same place in both versions of IP.
in_port_t& PortOf(sockaddr* address) { return reinterpret_cast<sockaddr_in*>(address)->sin_port; }

absl::Status Failure(int error) {
  return MakeError(Reason::kValue, error == EADDRINUSE      ? "it is in use"
                                   : error == EADDRNOTAVAIL ? "it is not this machine's"
                                                            : std::strerror(error));
}

// Returns false if there was no room.
bool Accept(int listening, Connections& connections, const Listener::Serve& serve) {
  if (!connections.MakeRoom()) return false;
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  const int socket =
      accept4(listening, reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) return errno == EAGAIN || errno == ECONNABORTED || errno == EINTR;
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  serve(socket, connections.Add(socket, peer));
  return true;
}

}  // namespace

absl::StatusOr<std::string> Listener::Bind(const std::string& address, const Serve& serve) {
  const size_t colon = address.rfind(':');
  absl::StatusOr<std::string> bound =
      address.starts_with(kUnixScheme)
          ? BindPath(address.substr(kUnixScheme.size()))
          : BindPort(address.substr(0, colon), address.substr(colon + 1));
  if (!bound.ok()) return InContext("cannot listen on " + address, bound.status());
  serves_.resize(sockets_.size(), serve);
  return bound;
}

Listener::~Listener() {
  thread_ = {};
  for (const pollfd& socket : sockets_) close(socket.fd);
  if (!path_.empty()) unlink(path_.c_str());
}

absl::StatusOr<std::string> Listener::BindPath(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  // A server that was killed has left its socket's file, at which nobody answers.
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const bool is_dead = connect(probe, generic, sizeof address) != 0 && errno == ECONNREFUSED;
  close(probe);
  if (is_dead && std::filesystem::is_socket(path)) unlink(path.c_str());
  if (const int error = Listen(generic, sizeof address); error != 0) return Failure(error);
  path_ = path;
  return std::string(kUnixScheme) + path;
}

absl::StatusOr<std::string> Listener::BindPort(const std::string& host, const std::string& port) {
  // Either wildcard stands for both versions of IP, as it does to gRPC.
  const bool is_any = host == "0.0.0.0" || host == "[::]";
  const std::string bare = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int unknown = getaddrinfo(is_any ? nullptr : bare.c_str(), port.c_str(), &hints, &first);
  if (unknown != 0) return MakeError(Reason::kValue, gai_strerror(unknown));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  in_port_t bound = PortOf(first->ai_addr);
  std::set<std::string> seen;
  const size_t earlier = sockets_.size();
  int error = 0;
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    sockaddr* const address = found->ai_addr;
    socklen_t size = found->ai_addrlen;
    if (!seen.emplace(reinterpret_cast<char*>(address), size).second) continue;
    PortOf(address) = bound;
    error = Listen(address, size);
    // Other errors may only mean that this machine lacks one version of IP.
    if (error == EADDRINUSE) return Failure(error);
    if (error == 0 && getsockname(sockets_.back().fd, address, &size) == 0) bound = PortOf(address);
  }
  if (sockets_.size() == earlier) return Failure(error);
  return fmt::format("{}:{}", host, ntohs(bound));
}

int Listener::Listen(const sockaddr* address, socklen_t size) {
  const int listening = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listening < 0) return errno;
  SetOption(listening, SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(listening, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (bind(listening, address, size) != 0 || listen(listening, SOMAXCONN) != 0) {
    const int error = errno;
    close(listening);
    return error;
  }
  sockets_.push_back({listening, POLLIN});
  return 0;
}

void Listener::Start(Connections& connections) {
  thread_ =
      std::jthread([this, &connections](const std::stop_token& stop) { Run(stop, connections); });
}

void Listener::Run(const std::stop_token& stop, Connections& connections) {
  using namespace std::chrono_literals;
  constexpr int kMillisecondsBetweenSweeps = 50;
  // Longer than a connection that is being closed takes to make room.
  constexpr auto kPatience = 100ms;
  Clock::time_point last_room = Clock::now();
  while (!stop.stop_requested()) {
    poll(sockets_.data(), sockets_.size(), kMillisecondsBetweenSweeps);
    bool has_room = true;
    for (size_t i = 0; i < sockets_.size(); ++i) {
      if (sockets_[i].revents != 0) has_room &= Accept(sockets_[i].fd, connections, serves_[i]);
    }
    if (has_room) last_room = Clock::now();
    const bool is_full = Clock::now() > last_room + kPatience;
    if (!is_full_.exchange(is_full) && is_full) {
      Log(Level::kWarning, "connections wait",
          {{"message", "max-connections are open, or the process has no descriptor left"}});
    }
    // Clients wait in the system's queue meanwhile.
    if (!has_room) std::this_thread::sleep_for(is_full ? 20ms : 1ms);
    connections.Sweep();
  }
}

}  // namespace tensord
