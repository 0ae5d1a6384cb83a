// A session together with its folder, which it has once something of it must outlive the server.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "server/runtime/session.h"
#include "server/runtime/state/handover.h"

namespace tensord {

// Thread-safe. Methods that use the disk are for workers.
class DurableSession : public Session {
 public:
  using Duration = Settings::Duration;

  struct Recovered {
    Duration lease;
    std::vector<Manifest::Client> clients;
  };

  // A request that its client has numbered. Without one, the number is 0.
  struct Numbered {
    std::string client;
    uint64_t number = 0;
  };

  DurableSession(Owner& owner, std::string id, StateDir& state, const Devices& devices)
      : Session(owner),
        tenant_(owner.tenant),
        id_(std::move(id)),
        state_(state),
        devices_(devices),
        longest_lease_(owner.settings.max_lease) {}

  // Takes over what an earlier server has left, if there is anything.
  absl::StatusOr<std::optional<Recovered>> Recover();
  // Takes its folder or makes it, after which no other server takes the session to be gone.
  absl::Status Claim();
  bool has_folder() const { return has_folder_; }
  // Whether it may have tensors that are only on disk.
  bool is_recovered() const { return is_recovered_; }
  // Whether the server before this one has left no handover.
  bool has_crashed() const { return has_crashed_; }

  // As Store, but those that are no client's own are first written and synced, all or none, and
  // with them that `released` are gone and that the request has succeeded.
  absl::Status StoreDurably(std::vector<Entry> entries, const Names& released,
                            const Numbered& request, const std::stop_token& stop,
                            const AccountPtr& account);

  bool IsDurable(std::string_view name) const { return Peek(name).value_or(Resident()).is_durable; }

  // Before they are replaced or released. It fails if one has a file that could not be deleted.
  absl::Status PrepareToChange(const Names& names);
  absl::Status CheckWritable() const { return state_.CheckWritable(tenant_, id_); }

  void set_lease(Duration lease) { lease_ = lease; }
  // Whether the lease has grown, or a durable tensor has been released or replaced.
  bool has_unsaved_changes() const;
  absl::Status SaveChanges();

  // Those of the tensors whose elements are still on disk, one for each buffer.
  std::vector<Resident> FindSaved(const Names& names);
  // Reads the elements of such a tensor, or finds that they are lost.
  absl::Status Restore(const Resident& tensor, const SharedTensors& shared,
                       const RunContext& context);
  // For its caller to hold from FindSaved to Restore, so that nothing is read twice.
  Mutex& restoring() { return restoring_; }

  // Whether another server has asked for it, and there is room to hand it over whole.
  bool is_wanted();
  // Around each piece of work in the session. It fails once the session has been sealed.
  bool Enter() { return at_work_++ >= 0; }
  void Exit() { --at_work_; }
  // Fails while there is work under way.
  bool Seal();
  // Leaves a sealed session to the next server, as far as that is done before `stop`.
  void HandOver(std::vector<Manifest::Client> clients, Duration lease_left,
                const SharedTensors& shared, const std::stop_token& stop);

  // Closes it for good. Its files are deleted at once, or else soon by another thread.
  absl::Status End(bool deletes_at_once);

 private:
  // A file whose header is damaged does not tell its tensor's name. This puts those that the names
  // belong to among the session's tensors, to be reported, replaced or released as any other.
  void RecallDamaged(const Names& names);
  absl::StatusOr<std::optional<Recovered>> Take(bool makes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::vector<Entry>> ListDurable(const SessionFolder& folder)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ClaimLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ClaimUnlessSuperseded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status SaveChangesLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Commit(const SessionFolder::Draft& draft, const Numbered& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string& tenant_;
  const std::string id_;
  StateDir& state_;
  const Devices& devices_;
  const Duration longest_lease_;

  std::atomic<bool> has_folder_ = false;
  std::atomic<bool> is_recovered_ = false;
  std::atomic<bool> has_crashed_ = false;
  std::atomic<bool> has_damaged_ = false;
  std::atomic<Duration> lease_{};
  std::atomic<Duration> saved_lease_{};
  // Far below 0 once it is sealed.
  std::atomic<int64_t> at_work_ = 0;
  Mutex restoring_;

  // Orders the changes to the folder. Elements are written and read outside it.
  Mutex mutex_;
  std::unique_ptr<SessionFolder> folder_ ABSL_GUARDED_BY(mutex_);
  bool has_ended_ ABSL_GUARDED_BY(mutex_) = false;
  // The requests that have stored durably, by client. The latest client comes last.
  Manifest requests_ ABSL_GUARDED_BY(mutex_);

  // It is never held while the disk is used, so a polling thread may take it.
  Mutex damage_mutex_;
  // The cause, by file.
  std::map<std::string, absl::Status> damaged_ ABSL_GUARDED_BY(damage_mutex_);
};

}  // namespace tensord
