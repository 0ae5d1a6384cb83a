#include "server/transport/connections.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <sys/stat.h>

#include "proto/metadata.h"
#include "server/process.h"
#include "server/runtime/ledger.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

using namespace std::chrono_literals;

// Time enough for a new connection to make its first call.
constexpr auto kGrace = 1s;

// For the messages that are under way, beside the budget.
size_t Allowance(const Settings& settings) {
  return std::max(settings.host_memory_limit / 4,
                  4 * std::max(settings.max_message_size, kGrpcDefaultLimit));
}

// "127.0.0.1:41822" or "::1:41822", with no brackets and no zone.
std::string PeerKey(std::string_view host, std::string_view port) {
  return fmt::format("{}:{}", host.substr(0, host.find('%')), port);
}

std::string PeerKey(const sockaddr_storage& peer) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const bool is_ip =
      peer.ss_family != AF_UNIX &&
      getnameinfo(reinterpret_cast<const sockaddr*>(&peer), sizeof peer, host.data(), host.size(),
                  port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV) == 0;
  return is_ip ? PeerKey(host.data(), port.data()) : "";
}

// From "ipv4:127.0.0.1:41822" or "ipv6:%5B::1%5D:41822".
std::string PeerKey(std::string_view grpc_peer) {
  std::string_view rest = grpc_peer.substr(grpc_peer.find(':') + 1);
  if (rest.starts_with("%5B")) rest.remove_prefix(3);
  const size_t colon = rest.rfind(':');
  return PeerKey(rest.substr(0, colon), rest.substr(colon + 1));
}

}  // namespace

void Connections::Connection::NoteMessage(size_t bytes) {
  // Headers, frames and TLS come with it. Counting them generously keeps errors from adding up.
  passed_on_ += bytes + bytes / 128 + 512;
}

bool Connections::Connection::IsOpen() const {
  struct stat status {};
  return fstat(socket_, &status) == 0 && S_ISSOCK(status.st_mode) && status.st_ino == inode_;
}

void Connections::Connection::UpdateBacklog() {
  const size_t passed_on = passed_on_.exchange(0);
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
  const size_t came = info.tcpi_bytes_received - std::exchange(received_, info.tcpi_bytes_received);
  backlog_ = Minus(backlog_ + came, passed_on);
}

size_t Connections::MemoryBound(const Settings& settings) {
  return settings.host_memory_limit + Allowance(settings);
}

std::shared_ptr<Connections::Connection> Connections::Add(int socket,
                                                          const sockaddr_storage& peer) {
  auto connection = std::make_shared<Connection>();
  struct stat status {};
  fstat(socket, &status);
  connection->socket_ = socket;
  connection->inode_ = status.st_ino;
  connection->peer_ = PeerKey(peer);
  open_.push_back(connection);
  return connection;
}

void Connections::IndexByPeer(const std::shared_ptr<Connection>& connection) {
  const Lock lock(mutex_);
  if (!connection->peer_.empty()) by_peer_[connection->peer_] = connection;
}

std::shared_ptr<Connections::Connection> Connections::Use(std::string_view grpc_peer,
                                                          const std::string& tenant) {
  const std::string peer = PeerKey(grpc_peer);
  const Lock lock(mutex_);
  const auto found = by_peer_.find(peer);
  return found != by_peer_.end() ? MarkBusy(found->second, tenant) : nullptr;
}

std::shared_ptr<Connections::Connection> Connections::Use(
    const std::shared_ptr<Connection>& connection, const std::string& tenant) {
  const Lock lock(mutex_);
  return MarkBusy(connection, tenant);
}

std::shared_ptr<Connections::Connection> Connections::MarkBusy(
    const std::shared_ptr<Connection>& connection, const std::string& tenant) {
  connection->tenant_ = tenant;
  ++connection->calls_;
  return {connection.get(), [this, connection](Connection*) {
            const Lock lock(mutex_);
            --connection->calls_;
            connection->last_used_ = Clock::now();
          }};
}

bool Connections::MakeRoom() {
  if (open_.size() < settings_.max_connections) return true;
  ForgetClosed();
  if (open_.size() < settings_.max_connections) return true;
  const Clock::time_point now = Clock::now();
  if (!closing_.expired() && now < closed_at_ + kGrace) return false;
  const Lock lock(mutex_);
  // Those that have shown no credentials count as one tenant, and give way first.
  std::map<std::optional<std::string>, size_t> counts;
  for (const auto& connection : open_) ++counts[connection->tenant_];
  const auto largest =
      std::ranges::max_element(counts, {}, [](auto& x) { return x.second; })->first;
  std::shared_ptr<Connection> victim = LeastRecentlyUsed(std::nullopt, /*even_if_busy=*/false);
  if (victim == nullptr) victim = LeastRecentlyUsed(largest, /*even_if_busy=*/false);
  // The client that waits may be another tenant's.
  if (victim == nullptr && largest && settings_.tenants > 1) {
    victim = LeastRecentlyUsed(largest, /*even_if_busy=*/true);
  }
  if (victim == nullptr) return false;
  Close(*victim, victim->calls_ > 0 ? "max-connections are open, and its tenant has the most"
                                    : "it was idle, and max-connections are open");
  closing_ = victim;
  closed_at_ = now;
  return false;
}

std::shared_ptr<Connections::Connection> Connections::LeastRecentlyUsed(
    const std::optional<std::string>& tenant, bool even_if_busy) const {
  const Clock::time_point long_ago = Clock::now() - kGrace;
  std::shared_ptr<Connection> least;
  for (const auto& connection : open_) {
    const bool is_idle = connection->calls_ == 0 && connection->last_used_ < long_ago;
    if (connection->tenant_ == tenant && !connection->peer_.empty() && (is_idle || even_if_busy) &&
        (least == nullptr || connection->last_used_ < least->last_used_)) {
      least = connection;
    }
  }
  return least;
}

void Connections::Sweep() {
  const bool is_tight = ResidentBytes() > MemoryBound(settings_);
  if (!is_tight && Clock::now() < next_count_) return;
  next_count_ = Clock::now() + 1s;
  ForgetClosed();
  for (const auto& connection : open_) connection->UpdateBacklog();
  if (is_tight) DropHalfSentMessages();
}

void Connections::ForgetClosed() {
  std::erase_if(open_, [&](const std::shared_ptr<Connection>& connection) {
    if (connection->IsOpen()) return false;
    const Lock lock(mutex_);
    const auto found = by_peer_.find(connection->peer_);
    if (found != by_peer_.end() && found->second == connection) by_peer_.erase(found);
    return true;
  });
}

void Connections::DropHalfSentMessages() {
  const Lock lock(mutex_);
  std::map<std::optional<std::string>, size_t> backlogs;
  size_t total = 0;
  for (const auto& connection : open_) {
    backlogs[connection->tenant_] += connection->backlog_;
    total += connection->backlog_;
  }
  // Then the memory is something else's, such as a library's.
  if (total <= Allowance(settings_)) return;
  std::vector largest(open_.begin(), open_.end());
  std::ranges::sort(largest, std::greater(), [](const auto& x) { return x->backlog_; });
  while (total > Allowance(settings_)) {
    auto& [tenant, backlog] =
        *std::ranges::max_element(backlogs, {}, [](auto& x) { return x.second; });
    const auto worst = std::ranges::find(largest, tenant, &Connection::tenant_);
    const size_t dropped = std::exchange((*worst)->backlog_, 0);
    Close(**worst, "half-sent messages have taken the process far past its memory-limit");
    backlog -= dropped;
    total -= dropped;
    largest.erase(worst);
  }
}

// The transport sees the end of its input, ends the calls, and closes the socket.
void Connections::Close(Connection& connection, const char* cause) {
  if (!connection.IsOpen() || shutdown(connection.socket_, SHUT_RDWR) != 0) return;
  Log(Level::kWarning, "connection closed",
      {{"tenant", connection.tenant_.value_or("")}, {"peer", connection.peer_}, {"cause", cause}});
}

}  // namespace tensord
