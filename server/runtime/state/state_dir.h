// The folder in which sessions outlive a server: where each one is, how much each tenant may keep,
// and when their leases end. Several servers may share it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "kernels/core/mutex.h"
#include "server/runtime/state/session_folder.h"
#include "server/settings.h"

namespace tensord {

// Thread-safe. It writes nothing until a session needs it.
class StateDir {
 public:
  using Duration = Settings::Duration;

  static constexpr std::chrono::milliseconds kSweepPeriod{500};

  explicit StateDir(const Settings& settings);

  // False for --state-dir none. Then nothing else may be called.
  bool is_used() const { return !root_.empty(); }

  absl::StatusOr<bool> Has(const std::string& tenant, const std::string& id) const;
  absl::Status CheckWritable(const std::string& tenant, const std::string& id) const;
  // Null if there is none, or its lease has ended, unless it `makes` one. If another server holds
  // it, that is asked for it.
  absl::StatusOr<std::unique_ptr<SessionFolder>> Take(const std::string& tenant,
                                                      const std::string& id, bool makes);
  // Lets another server take it for as long as is `left` of its lease.
  void Leave(std::unique_ptr<SessionFolder> folder, Duration left);

  // Runs the leases of the sessions that no server holds, and deletes those that have ended.
  void Sweep(const std::stop_token& stop);

  // Room for files that are written while the result lives, and that replace `freed` bytes.
  absl::StatusOr<std::shared_ptr<void>> Reserve(const std::string& tenant, size_t bytes,
                                                size_t freed);

 private:
  struct Usage {
    size_t stored = 0;
    size_t reserved = 0;
  };

  Path FolderOf(const std::string& tenant, const std::string& id) const {
    return root_ / Digest(tenant) / Digest(id);
  }
  std::optional<Duration> Now();
  void Sweep(const Path& session, Duration now);
  void Measure() ABSL_EXCLUSIVE_LOCKS_REQUIRED(usage_mutex_);
  absl::Status CheckRoom(const Usage& mine, size_t more) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(usage_mutex_);

  const Settings& settings_;
  const Path root_;

  Mutex clock_mutex_;
  Duration time_ ABSL_GUARDED_BY(clock_mutex_){};
  Clock::time_point last_tick_ ABSL_GUARDED_BY(clock_mutex_) = Clock::now();

  Mutex usage_mutex_;
  // By the name of the tenant's folder.
  std::map<std::string, Usage> usage_ ABSL_GUARDED_BY(usage_mutex_);
  Clock::time_point next_measure_ ABSL_GUARDED_BY(usage_mutex_);
};

}  // namespace tensord
