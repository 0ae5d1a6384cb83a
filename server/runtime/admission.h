// Decides when a call runs. It counts every byte of every device, and hands out workers. A call
// that is within its tenant's share of both runs at once, and one that could fit later waits in a
// queue where tenants take turns.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "kernels/core/memory.h"
#include "server/runtime/ledger.h"
#include "server/settings.h"

namespace tensord {

// So many in each memory, by its number.
class Bytes {
 public:
  Bytes() = default;
  Bytes(int memory, size_t bytes) { Add(memory, bytes); }

  // Saturates, far above any limit.
  Bytes& Add(int memory, size_t bytes);
  // How much more than `other` it is, of each memory.
  Bytes Beyond(const Bytes& other) const {
    Bytes more = *this;
    for (size_t i = 0; i < bytes_.size(); ++i) more.bytes_[i] -= std::min(bytes_[i], other[i]);
    return more;
  }
  size_t operator[](size_t memory) const { return memory < bytes_.size() ? bytes_[memory] : 0; }

 private:
  absl::InlinedVector<size_t, 2> bytes_;
};

// Where work runs. Long work has workers of its own, so that it never holds up brief work.
enum class Lane { kPoller, kBrief, kLong };

// One memory, over all tenants.
struct Budget : Holding {
  size_t limit = 0;
  // What each tenant can count on.
  size_t share = 0;
};

// Whether a status is Ticket::Reserve's "not here" or "not now".
bool MustWait(const absl::Status& status);

// Thread-safe, and outlives its tickets.
class Admission {
 public:
  class Ticket;

  struct Memory {
    std::string device;
    size_t limit;
  };

  struct Usage {
    std::vector<Budget> memories;
    std::map<std::string, std::vector<Holding>> tenants;
    size_t waiting;
    size_t running;
  };

  // Called, with no lock of ours held, when a tenant's caches are in a call's way.
  using EmptyCaches = std::function<void(const std::string& tenant)>;

  Admission(const Settings& settings, std::vector<Memory> memories, EmptyCaches empty_caches);

  // For a call whose request has come. That is in memory already, so it is counted, room or no
  // room.
  std::shared_ptr<Ticket> Open(const std::string& tenant, size_t request_bytes);

  // Host memory for a cache's entry, until the result is dropped. Null if there is no room.
  std::shared_ptr<void> ChargeForCache(const std::string& tenant, size_t bytes);

  // Says that bytes which are paid for have become resident or, if negative, have ceased to be.
  void NoteResident(const std::string& tenant, int memory, ptrdiff_t bytes);

  // Counts a tensor of the operator's that has been replaced against a tenant that keeps it, until
  // the result is dropped.
  std::shared_ptr<void> ChargeForKeeping(const std::string& tenant, int memory,
                                         const Buffer& buffer);
  // That can take a tenant past its limits, and then this fails.
  absl::Status CheckNotOverdrawn(const std::string& tenant, int memory);

  // For the operator's tensors: see Ledger.
  absl::Status TakeForShared(int memory, size_t bytes);
  void ReturnFromShared(int memory, size_t bytes);
  // `kept` is by tenant.
  absl::Status CheckCanReplaceShared(int memory, size_t bytes,
                                     const std::map<std::string, size_t>& kept);
  // Empties the caches if it is not.
  bool IsWithinLimit(int memory);

  Usage Snapshot() const;

 private:
  struct Tenant {
    std::string name;
    std::vector<Holding*> memories;
    std::array<size_t, 3> running{};  // By lane.
    size_t waiting = 0;
    uint64_t last_turn = 0;
  };

  // By turn. Each tenant's calls have rising turns, which start just after the queue's front.
  using Queue = std::multimap<uint64_t, Ticket*>;

  // All of these need the mutex.
  Tenant& TenantNamed(const std::string& name);
  bool HasAWorker(const Ticket& ticket) const;
  size_t DelayToTheFront(const Ticket& ticket, size_t memory, size_t more) const;
  size_t Shortfall(const Ticket& ticket) const;
  absl::Status CheckCouldEverFit(const Ticket& ticket) const;
  bool FitsBesideCaches(const Ticket& ticket) const;
  bool DoCachesSpoilItsShare(const Ticket& ticket) const;
  void EmptyCachesFor(const Ticket& ticket, std::unique_lock<std::mutex>& lock);
  absl::Status CheckQueueHasRoom(const Ticket& ticket) const;
  void MoveTo(Lane lane, Ticket& ticket);
  void Dequeue(Ticket& ticket, absl::Status outcome);
  void Freed(size_t bytes);
  void Dispatch();
  Ticket* InTheWayOfTheFront() const;

  const Settings& settings_;
  EmptyCaches empty_caches_;

  mutable std::mutex mutex_;
  std::deque<Ledger> memories_;
  std::map<std::string, Tenant> tenants_;
  Queue queue_;
  std::list<Ticket*> running_;  // Those on a worker.
  std::array<size_t, 3> running_in_{};
  size_t tenants_waiting_ = 0;
  uint64_t clock_ = 0;
  // Until this much more has been freed, no call that waits can start for that.
  size_t least_shortfall_ = SIZE_MAX;
};

// One call's claim to memory and to a worker. It is also the account of the call's buffers, so it
// lives until the last of them is freed.
//
// A handler reserves what it needs as it finds out. If that must wait, the handler returns with
// nothing done, and is run again from the start once the ticket holds all that it had asked for.
class Admission::Ticket final : public Account {
 public:
  Ticket(Admission& admission, Tenant& tenant, size_t request_bytes);
  ~Ticket() override;

  // Asks for `more` bytes, in `lane` or one above it. `credit` is resident memory that the caller
  // frees right after this succeeds. Fails with kOutOfMemory if waiting could not help.
  absl::Status Reserve(Lane lane, const Bytes& more = {}, const Bytes& credit = {});

  // After MustWait: lets go of what it holds, and joins the queue. If it has to wait there, `wake`
  // is called when that is over.
  void Enqueue(std::function<void()> wake);
  bool is_waiting() const;
  // After Enqueue: OK if the handler may run again, or why not. If it still waits, it leaves the
  // queue for the reason that `give_up` gives.
  absl::Status Leave(absl::FunctionRef<absl::Status()> give_up);

  // The request's bytes have been freed.
  void DropRequest();
  // Gives back the worker, the request, and all that was reserved except `kept` on the host.
  void Finish(size_t kept = 0);

  absl::Status Charge(int memory, size_t bytes) override;
  void Refund(int memory, size_t bytes) override;

 private:
  friend class Admission;

  struct Claim {
    size_t asked = 0;  // In this run of the handler.
    size_t reserved = 0;
    size_t live = 0;  // In buffers.
    // What must be free before it starts: `asked`, less its credit.
    size_t needed = 0;

    size_t held() const { return std::max(reserved, live); }
  };

  // These need the mutex.
  Holding& holding(size_t memory) const { return *tenant_.memories[memory]; }
  size_t NeededWithRequest(size_t memory) const;
  void Hold(size_t memory, size_t reserved, size_t live);
  void SetRequest(size_t bytes);
  size_t LetGo(size_t kept);  // Returns how much that frees.

  Admission& admission_;
  Tenant& tenant_;
  size_t request_ = 0;
  absl::InlinedVector<Claim, 2> claims_;
  Lane lane_ = Lane::kPoller;
  Lane wanted_lane_ = Lane::kPoller;
  // On the admission's clock: when it began to wait, or to run.
  uint64_t since_ = 0;
  std::optional<Queue::iterator> place_;
  std::function<void()> wake_;
  absl::Status outcome_;
};

using Ticket = Admission::Ticket;

}  // namespace tensord
