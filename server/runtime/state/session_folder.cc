#include "server/runtime/state/session_folder.h"

#include <thread>

#include <fcntl.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr const char* kLease = "lease";
constexpr const char* kCommitted = "committed";
constexpr const char* kWanted = "wanted";
constexpr const char* kErase = ".erase";
constexpr const char* kDraft = "draft-";

// A number of 0 stands for none.
SessionFolder::Lease ReadLease(const File& file) {
  const auto read = [&](size_t line) -> std::optional<Settings::Duration> {
    const int64_t number = file.ReadNumber(line).value_or(0);
    return number != 0 ? std::optional(Settings::Duration(number)) : std::nullopt;
  };
  return {read(0), read(1)};
}

// What a read-only disk holds can still be read.
absl::StatusOr<File> OpenLease(const Path& folder) {
  absl::StatusOr<File> writable = File::Open(folder / kLease, O_RDWR | O_CREAT);
  if (writable.ok() || !Exists(folder / kLease)) return writable;
  return File::Open(folder / kLease, O_RDONLY);
}

}  // namespace

SessionFolder::Draft::Draft(const SessionFolder& folder)
    : path_(folder.path_ / RandomName(kDraft)) {}

absl::Status SessionFolder::Draft::Erase(const std::string& file) const {
  return File::Open(path_ / (file + kErase), O_WRONLY | O_CREAT).status();
}

bool SessionFolder::IsDraft(const Path& path) {
  return path.filename().string().starts_with(kDraft);
}

absl::StatusOr<std::unique_ptr<SessionFolder>> SessionFolder::Hold(const Path& path, bool makes,
                                                                   Duration patience) {
  for (const auto deadline = Clock::now() + patience;;) {
    if (makes) RETURN_IF_ERROR(MakeFolder(path));
    absl::StatusOr<File> lease = OpenLease(path);
    if (lease.ok()) {
      ASSIGN_OR_RETURN(const bool is_locked, lease->TryLock());
      // Its last holder may have deleted it meanwhile.
      if (is_locked && lease->is_at(path / kLease)) {
        return std::unique_ptr<SessionFolder>(new SessionFolder(path, *std::move(lease)));
      }
    } else if (Exists(path)) {
      return lease.status();
    } else if (!makes) {
      return nullptr;
    }
    if (Clock::now() >= deadline) {
      return Error(Reason::kSessionHeld,
                   "another server with the same state-dir holds this session, until it stops or "
                   "the session falls idle; try again");
    }
    std::this_thread::sleep_for(patience / 4);
  }
}

SessionFolder::Lease SessionFolder::LeaseOf(const Path& path) {
  const absl::StatusOr<File> file = File::Open(path / kLease, O_RDONLY);
  return file.ok() ? ReadLease(*file) : Lease();
}

void SessionFolder::Want(const Path& path) {
  File::Open(path / kWanted, O_WRONLY | O_CREAT).status().IgnoreError();
}

bool SessionFolder::is_wanted() const { return Exists(path_ / kWanted); }

bool SessionFolder::is_gone() const { return !lease_.is_at(path_ / kLease); }

SessionFolder::Lease SessionFolder::lease() const { return ReadLease(lease_); }

absl::Status SessionFolder::SetLease(const Lease& lease) {
  is_synced_ = false;
  // Opened anew, since the disk may have been read-only when it was locked.
  ASSIGN_OR_RETURN(const File file, File::Open(path_ / kLease, O_WRONLY));
  RETURN_IF_ERROR(file.WriteNumber(0, lease.length.value_or(Duration()).count()));
  return file.WriteNumber(1, lease.end.value_or(Duration()).count());
}

absl::Status SessionFolder::Sync() {
  if (!is_synced_) RETURN_IF_ERROR(lease_.Sync());
  is_synced_ = true;
  if (can_be_found_) return absl::OkStatus();
  // Any of the folders above may be new. One that we may not read is not.
  for (Path folder = path_; folder.has_relative_path(); folder = folder.parent_path()) {
    if (const auto above = File::Open(folder.parent_path(), O_RDONLY); above.ok()) {
      above->Sync().IgnoreError();  // Some, such as a container's root, cannot be synced.
    }
  }
  can_be_found_ = true;
  return absl::OkStatus();
}

absl::Status SessionFolder::Repair() {
  for (const Path& entry : ListFolder(path_)) {
    if (IsDraft(entry) || entry.filename() == kWanted) Remove(entry).IgnoreError();
  }
  return FinishCommit();
}

absl::Status SessionFolder::FinishCommit() {
  ASSIGN_OR_RETURN(const bool is_due, FindPath(path_ / kCommitted));
  if (!is_due) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Path> files, ReadFolder(path_ / kCommitted));
  for (const Path& file : files) {
    const bool erases = file.extension() == kErase;
    RETURN_IF_ERROR(erases ? Remove(path_ / file.stem()) : Rename(file, path_ / file.filename()));
  }
  return Remove(path_ / kCommitted);
}

// One rename commits all the files. They are then moved into place, if need be after a crash.
absl::Status SessionFolder::Commit(const Draft& draft) {
  RETURN_IF_ERROR(FinishCommit());
  RETURN_IF_ERROR(Sync());
  RETURN_IF_ERROR(SyncFolder(draft.path()));
  RETURN_IF_ERROR(Rename(draft.path(), path_ / kCommitted));
  absl::Status synced = SyncFolder(path_);
  (synced.ok() ? FinishCommit() : Rename(path_ / kCommitted, draft.path())).IgnoreError();
  return synced;
}

absl::Status SessionFolder::Erase(std::span<const std::string> files) {
  RETURN_IF_ERROR(FinishCommit());
  for (const std::string& file : files) RETURN_IF_ERROR(Remove(path_ / file));
  return SyncFolder(path_);
}

absl::Status SessionFolder::End() { return SetLease({lease().length, Duration(-1)}); }

// Moved aside first, so that nobody opens it half deleted.
absl::Status SessionFolder::Delete() {
  const Path aside = path_.parent_path() / RandomName(kDraft);
  const bool is_aside = Rename(path_, aside).ok();
  RETURN_IF_ERROR(Remove(is_aside ? aside : path_));
  return SyncFolder(path_.parent_path());
}

}  // namespace tensord
