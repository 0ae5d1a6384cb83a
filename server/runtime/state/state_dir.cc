#include "server/runtime/state/state_dir.h"

#include <algorithm>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/core/errors.h"
#include "kernels/core/memory.h"

namespace tensord {
namespace {

using namespace std::chrono_literals;

constexpr const char* kFormat = "v1";
// A sweep holds a folder for a moment.
constexpr auto kPatience = 40ms;

bool HasEnded(const SessionFolder::Lease& lease, Settings::Duration now) {
  return lease.end && *lease.end <= now;
}

// Without the drafts, for which their writers have reserved room.
size_t DiskBytesOf(const Path& path) {
  constexpr size_t kBlock = 4096;
  struct stat status {};
  if (SessionFolder::IsDraft(path) || lstat(path.c_str(), &status) != 0) return 0;
  if (!S_ISDIR(status.st_mode)) {
    return (status.st_size + kBlock - 1) / kBlock * kBlock / std::max<size_t>(status.st_nlink, 1);
  }
  size_t bytes = 0;
  for (const Path& entry : ListFolder(path)) bytes += DiskBytesOf(entry);
  return bytes;
}

}  // namespace

StateDir::StateDir(const Settings& settings)
    : settings_(settings),
      root_(settings.state_dir.empty() ? Path() : Path(settings.state_dir) / kFormat) {}

absl::StatusOr<bool> StateDir::Has(const std::string& tenant, const std::string& id) const {
  return FindPath(FolderOf(tenant, id));
}

absl::Status StateDir::CheckWritable(const std::string& tenant, const std::string& id) const {
  const bool is_writable = access(FolderOf(tenant, id).c_str(), W_OK) == 0 || errno == ENOENT;
  return is_writable ? absl::OkStatus() : StorageError("write to");
}

absl::StatusOr<std::unique_ptr<SessionFolder>> StateDir::Take(const std::string& tenant,
                                                              const std::string& id, bool makes) {
  const Path path = FolderOf(tenant, id);
  while (true) {
    auto held = SessionFolder::Hold(path, makes, kPatience);
    if (ReasonOf(held.status()) == Reason::kSessionHeld) SessionFolder::Want(path);
    ASSIGN_OR_RETURN(std::unique_ptr<SessionFolder> folder, std::move(held));
    if (folder == nullptr) return nullptr;
    const SessionFolder::Lease lease = folder->lease();
    if (lease.end && HasEnded(lease, Now().value_or(0ms))) {
      RETURN_IF_ERROR(folder->Delete());
      continue;
    }
    // After a crash, an old end would cut the lease short. A read-only disk ends none.
    if (lease.end && folder->SetLease({lease.length}).ok()) RETURN_IF_ERROR(folder->Sync());
    RETURN_IF_ERROR(folder->Repair());
    return folder;
  }
}

void StateDir::Leave(std::unique_ptr<SessionFolder> folder, Duration left) {
  // Without an end, it gets its whole lease, as after a crash.
  if (const auto now = Now()) folder->SetLease({folder->lease().length, *now + left}).IgnoreError();
}

// The clock runs only while some server does. Each one moves it to its own last reading plus the
// time since, so several together are no faster than one.
std::optional<StateDir::Duration> StateDir::Now() {
  const Lock lock(clock_mutex_);
  const absl::StatusOr<File> file = File::Open(root_ / "clock", O_RDWR | O_CREAT);
  if (!file.ok() || !file->TryLock().value_or(false)) return std::nullopt;
  const auto passed = std::chrono::floor<Duration>(Clock::now() - last_tick_);
  last_tick_ += passed;
  // A longer time was a pause, or one in which no lease was running.
  time_ = std::max(time_ + std::min<Duration>(passed, 4 * kSweepPeriod),
                   Duration(file->ReadNumber(0).value_or(0)));
  // On a full disk this server's own count must do, or nothing would ever be freed.
  file->WriteNumber(0, time_.count()).IgnoreError();
  return time_;
}

void StateDir::Sweep(const Path& session, Duration now) {
  const auto length_of = [&](const SessionFolder::Lease& lease) {
    return lease.length.value_or(settings_.max_lease);
  };
  // An end that is too far off was set by a clock that has been lost since.
  const auto is_running = [&](const SessionFolder::Lease& lease) {
    return lease.end && *lease.end > now && *lease.end <= now + length_of(lease) + 1min;
  };
  if (is_running(SessionFolder::LeaseOf(session))) return;
  const auto held = SessionFolder::Hold(session, /*makes=*/false, 0ms);
  if (!held.ok() || *held == nullptr) return;
  SessionFolder& folder = **held;
  const SessionFolder::Lease lease = folder.lease();
  if (HasEnded(lease, now) || SessionFolder::IsDraft(session)) {
    folder.Delete().IgnoreError();
  } else if (!is_running(lease)) {  // Its server has died.
    folder.Repair().IgnoreError();
    folder.SetLease({length_of(lease), now + length_of(lease)}).IgnoreError();
  }
}

void StateDir::Sweep(const std::stop_token& stop) {
  std::optional<Duration> now;
  for (const Path& tenant : ListFolder(root_)) {
    for (const Path& session : ListFolder(tenant)) {
      if (stop.stop_requested()) return;
      if (!now) now = Now();
      if (now) Sweep(session, *now);
    }
  }
}

// Other servers write here too, so the disk itself is asked.
void StateDir::Measure() {
  const Clock::time_point start = Clock::now();
  for (auto& entry : usage_) entry.second.stored = 0;
  for (const Path& tenant : ListFolder(root_))
    usage_[tenant.filename()].stored = DiskBytesOf(tenant);
  next_measure_ = Clock::now() + 20 * (Clock::now() - start);
}

absl::Status StateDir::CheckRoom(const Usage& mine, size_t more) const {
  size_t all = 0;
  for (const auto& entry : usage_) all += entry.second.stored + entry.second.reserved;
  const auto refusal = [&](const char* flag, size_t limit) {
    return Error(Reason::kLimit,
                 "no room on disk for {} more within the {} of {}; release some tensors. Those "
                 "that a restart has saved also count, until they are used",
                 FormatBytes(more), flag, FormatBytes(limit));
  };
  if (more == 0) return absl::OkStatus();
  if (all + more > settings_.state_limit) return refusal("state-limit", settings_.state_limit);
  if (mine.stored + mine.reserved + more <= settings_.state_share()) return absl::OkStatus();
  return refusal("tenant-state-limit", settings_.state_share());
}

absl::StatusOr<std::shared_ptr<void>> StateDir::Reserve(const std::string& tenant, size_t bytes,
                                                        size_t freed) {
  const size_t more = bytes - std::min(bytes, freed);
  const std::string folder = Digest(tenant);
  Lock lock(usage_mutex_);
  Usage& mine = usage_[folder];
  if (Clock::now() >= next_measure_) {
    Measure();
  } else if (!CheckRoom(mine, more).ok()) {  // What it has deleted shows only when it is measured.
    lock.unlock();
    const size_t stored = DiskBytesOf(root_ / folder);
    lock.lock();
    mine.stored = stored;
  }
  RETURN_IF_ERROR(CheckRoom(mine, more));
  mine.reserved += more;
  return std::shared_ptr<void>(this, [this, &mine, more](void*) {
    const Lock lock(usage_mutex_);
    mine.reserved -= more;
    mine.stored += more;
  });
}

}  // namespace tensord
