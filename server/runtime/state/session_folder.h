// A session's folder, which one server at a time holds, and whose files change all or none.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "server/runtime/state/disk.h"
#include "server/settings.h"

namespace tensord {

// One thread at a time may change it.
class SessionFolder {
 public:
  using Duration = Settings::Duration;

  // Files that are to replace those of their names. They go with it, unless it is committed.
  class Draft {
   public:
    explicit Draft(const SessionFolder& folder);
    Draft(const Draft&) = delete;
    ~Draft() { Remove(path_).IgnoreError(); }

    // Of the folder, which its user makes.
    const Path& path() const { return path_; }
    // Has the commit delete that file of the session's.
    absl::Status Erase(const std::string& file) const;

   private:
    Path path_;
  };

  // Null if there is none, unless it `makes` one. Fails with kSessionHeld if another has held it
  // for all of `patience`.
  static absl::StatusOr<std::unique_ptr<SessionFolder>> Hold(const Path& path, bool makes,
                                                             Duration patience);

  // Both are by the clock of the state-dir. A session that a server holds has no end.
  struct Lease {
    std::optional<Duration> length;
    std::optional<Duration> end;
  };
  static Lease LeaseOf(const Path& path);
  static bool IsDraft(const Path& path);

  // Asks its holder to hand it over. That holds until the next server takes it.
  static void Want(const Path& path);

  const Path& path() const { return path_; }
  bool is_wanted() const;
  // Whether somebody has deleted it.
  bool is_gone() const;

  Lease lease() const;
  absl::Status SetLease(const Lease& lease);
  // Makes the lease and the way to the folder outlast a power cut.
  absl::Status Sync();

  // Finishes or drops what its last holder was in the middle of.
  absl::Status Repair();
  // The draft's files have been synced. On success they outlast a power cut, and otherwise none of
  // them takes effect.
  absl::Status Commit(const Draft& draft);
  absl::Status Erase(std::span<const std::string> files);

  // Leaves its files for any server to delete.
  absl::Status End();
  absl::Status Delete();

 private:
  SessionFolder(Path path, File lease) : path_(std::move(path)), lease_(std::move(lease)) {}

  absl::Status FinishCommit();

  Path path_;
  File lease_;
  bool is_synced_ = false;
  bool can_be_found_ = false;
};

}  // namespace tensord
