// A session's resident tensors.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <absl/functional/function_ref.h>

#include "kernels/core/device.h"
#include "kernels/core/mutex.h"
#include "kernels/core/tensor.h"
#include "kernels/graph/input.h"
#include "server/runtime/admission.h"
#include "server/runtime/outcome.h"
#include "server/settings.h"

namespace tensord {

struct Saved;

// A copy keeps the elements alive, whatever becomes of the name.
struct Resident {
  TensorType type;
  BufferPtr buffer;
  Device* device = nullptr;
  // Unless the elements are all of the buffer, in order.
  std::optional<View> view;
  // Whether the session's folder has a file of it.
  bool is_durable = false;
  // Set while the elements are only on disk. The buffer is then empty.
  std::shared_ptr<Saved> saved;
};

using Names = std::vector<std::string_view>;

absl::Status CheckNameLength(std::string_view name);
absl::Status CheckStorable(std::string_view name);
absl::Status CheckReleasable(const Names& names);

// Thread-safe.
class Session {
 public:
  using Entry = std::pair<std::string, Resident>;

  using Donations = std::unordered_map<const Buffer*, Ownership>;

  // Lets its holder write to tensors that it is about to replace. Calls that look for them wait
  // until it is destroyed.
  class WriteLock {
   public:
    // Locks those of `buffers` that have no other owners than the caller's pointer and the names.
    WriteLock(Session& session, const Names& replaced, std::span<BufferPtr* const> buffers);
    WriteLock(const WriteLock&) = delete;
    ~WriteLock();

    bool Holds(const BufferPtr& buffer) const { return buffers_.contains(buffer); }
    // From here until Store the tensors may be half written, so the destructor would release them.
    void BeginWriting() { is_writing_ = true; }
    // As Session::Store, but no limit refuses it, since the old elements are gone.
    absl::Status Store(std::vector<Entry> entries);

   private:
    Session& session_;
    std::unordered_set<BufferPtr> buffers_;
    bool is_writing_ = false;
  };

  struct Listing {
    std::vector<Entry> tensors;  // By name.
    // Those that share their elements count once.
    size_t bytes = 0;
  };

  // What a tenant's sessions have in common.
  struct Owner {
    std::string tenant;
    const Settings& settings;
    Admission& admission;
    std::atomic<size_t> tensors = 0;
  };

  explicit Session(Owner& owner) : owner_(owner) {}

  // Waits while the tensor is being written to, if `permit` agrees to that.
  Outcome<Resident> Find(std::string_view name, absl::FunctionRef<Outcome<>()> permit) const;
  Listing List() const;
  size_t size() const;

  // Fails if storing `stored` after releasing `released` would pass max-tensors.
  absl::Status CheckRoom(const Names& stored, const Names& released = {}) const;
  // Fails if the buffer is the operator's, and the tenant may keep no more of those.
  absl::Status CheckMayKeep(const Buffer& buffer, const Device& device) const;
  // All or none. They replace tensors of the same names.
  absl::Status Store(std::vector<Entry> entries);

  // Releases them if `permit` agrees, which is told how much memory that frees at once.
  Outcome<> ReleaseIf(const Names& names,
                      absl::FunctionRef<Outcome<>(const BytesByMemory&)> permit);

  bool HasAny(std::string_view prefix) const;
  bool HasDurable() const;
  // Releases those whose names begin with `prefix`, and leaves it to the caller to free them.
  void TakeOut(std::string_view prefix, std::vector<Resident>& taken);

  // Adds the size of each of the operator's tensors that it names and that is in force.
  void ListShared(std::unordered_map<const Buffer*, size_t>& sizes) const;
  // From now on, its tenant pays for the operator's tensors that it names and that are not in
  // force.
  void ChargeForReplaced();

  // Those of the operands' buffers that nothing else holds but names which a request releases or
  // replaces. Another call can still get hold of one until it is released or locked.
  Donations FindDonations(std::span<const Resident> operands, const Names& released,
                          const Names& replaced) const;

  static absl::Status ClosedError();

 protected:
  // Does not wait, so the elements may be being written to.
  std::optional<Resident> Peek(std::string_view name) const;
  // As Store, but no limit refuses it. Leaves what they replace in `entries`.
  absl::Status StoreRegardless(std::vector<Entry>& entries);
  // Adds those whose names are free.
  void Adopt(const std::vector<Entry>& entries);
  // Gives those of the tensors that still wait for `saved` the elements of another.
  void Rebind(const std::vector<std::string>& names, const Saved* saved, const Resident& elements);

  // A name is stale if it has a file but no durable tensor.
  void MarkStale(const std::string& name);
  bool has_new_stale() const { return has_new_stale_; }
  // They are no longer stale if `remove` succeeds. Nothing durable may be stored meanwhile.
  absl::Status RemoveStale(absl::FunctionRef<absl::Status(const std::vector<std::string>&)> remove);

  void Close();

 private:
  using Tensors = std::map<std::string, Resident, std::less<>>;

  void Count(const Resident& tensor, int change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The tensor has lost that name.
  void Forget(const std::string& name, const Resident& tensor)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ChargeIfReplaced(const Resident& tensor) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckMayKeepLocked(const Buffer& buffer, const Device& device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t CountNew(const std::vector<Entry>& entries) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Leaves what they replace in `entries`, to be freed outside the lock.
  void Put(std::vector<Entry>& entries) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the next.
  Tensors::iterator Erase(Tensors::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // How many of the names, which are distinct, each buffer has.
  std::unordered_map<const Buffer*, size_t> CountNames(const Names& names) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status TooManyTensors() const;

  Owner& owner_;
  mutable Mutex mutex_;
  Tensors tensors_ ABSL_GUARDED_BY(mutex_);
  // How many names each buffer has. It counts as resident once.
  std::unordered_map<const Buffer*, size_t> names_of_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<const Buffer*, std::shared_ptr<void>> charges_for_replaced_
      ABSL_GUARDED_BY(mutex_);
  std::unordered_set<const Buffer*> being_written_ ABSL_GUARDED_BY(mutex_);
  mutable std::condition_variable written_;
  std::set<std::string> stale_ ABSL_GUARDED_BY(mutex_);
  // Their files go with them, which is left to RemoveStale.
  std::vector<std::shared_ptr<Saved>> unneeded_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_new_stale_ = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensord
