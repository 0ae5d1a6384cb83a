// The open connections and whose they are. When there are too many, or their half-sent messages
// take too much memory, those of the tenant that has the most are closed. gRPC would pick at
// random.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include <sys/socket.h>
#include <sys/types.h>

#include "kernels/core/mutex.h"
#include "server/settings.h"

namespace tensord {

// The transports own the sockets, and do not say when they close one. Only Use is thread-safe.
class Connections {
 public:
  class Connection {
   public:
    // Says that the transport has passed on a message, and so holds it no longer.
    void NoteMessage(size_t bytes);

   private:
    friend class Connections;

    bool IsOpen() const;
    void UpdateBacklog();

    int socket_ = -1;
    // Tells it from a later socket with the same number.
    ino_t inode_ = 0;
    // Empty for a Unix socket's, which cannot be told apart and so are never closed.
    std::string peer_;
    // Of its last call. None until a call has shown credentials.
    std::optional<std::string> tenant_ ABSL_GUARDED_BY(&Connections::mutex_);
    size_t calls_ ABSL_GUARDED_BY(&Connections::mutex_) = 0;
    Clock::time_point last_used_ ABSL_GUARDED_BY(&Connections::mutex_) = Clock::now();
    // Bytes that have come and have not been passed on, as of the last count.
    size_t backlog_ = 0;
    uint64_t received_ = 0;
    std::atomic<size_t> passed_on_ = 0;
  };

  explicit Connections(const Settings& settings) : settings_(settings) {}

  // The resident size past which half-sent messages are dropped.
  static size_t MemoryBound(const Settings& settings);

  // Whether another may be added. If not, it may have begun to close one.
  bool MakeRoom();
  std::shared_ptr<Connection> Add(int socket, const sockaddr_storage& peer);
  // Lets Use find it by its peer, which is all that gRPC tells of a call's connection.
  void IndexByPeer(const std::shared_ptr<Connection>& connection);
  // Call it many times a second.
  void Sweep();

  // The connection of a call, which counts as busy until the result is dropped. May be null.
  std::shared_ptr<Connection> Use(std::string_view grpc_peer, const std::string& tenant);
  std::shared_ptr<Connection> Use(const std::shared_ptr<Connection>& connection,
                                  const std::string& tenant);

 private:
  std::shared_ptr<Connection> MarkBusy(const std::shared_ptr<Connection>& connection,
                                       const std::string& tenant)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetClosed();
  void DropHalfSentMessages();
  // Null if the tenant has none that may be closed.
  std::shared_ptr<Connection> LeastRecentlyUsed(const std::optional<std::string>& tenant,
                                                bool even_if_busy) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Close(Connection& connection, const char* cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Settings& settings_;
  Clock::time_point next_count_;
  // The last that was closed to make room, until gRPC has let go of it.
  std::weak_ptr<Connection> closing_;
  Clock::time_point closed_at_;
  std::list<std::shared_ptr<Connection>> open_;
  Mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Connection>> by_peer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord
