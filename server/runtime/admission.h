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
#include <optional>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include "kernels/core/memory.h"
#include "kernels/core/mutex.h"
#include "server/runtime/ledger.h"
#include "server/settings.h"

namespace tensord {

// So many in each memory, by its number.
class BytesByMemory {
 public:
  BytesByMemory() = default;
  BytesByMemory(int memory, size_t bytes) { Add(memory, bytes); }

  // Saturates, far above any limit.
  BytesByMemory& Add(int memory, size_t bytes);
  // How much more than `other` it is, of each memory.
  BytesByMemory Beyond(const BytesByMemory& other) const {
    BytesByMemory more = *this;
    for (size_t i = 0; i < bytes_.size(); ++i) more.bytes_[i] -= std::min(bytes_[i], other[i]);
    return more;
  }
  // To at least `other`, in each memory.
  void RaiseTo(const BytesByMemory& other) {
    const BytesByMemory more = other.Beyond(*this);
    for (int memory = 0; memory < std::ssize(more.bytes_); ++memory) Add(memory, more[memory]);
  }
  size_t operator[](size_t memory) const { return memory < bytes_.size() ? bytes_[memory] : 0; }

 private:
  absl::InlinedVector<size_t, 2> bytes_;
};

// Where work runs. Long work has workers of its own, so that it never holds up brief work.
enum class Lane { kPoller, kBrief, kLong };

// One memory, over all tenants.
struct MemoryUsage : Holding {
  size_t limit = 0;
  // What each tenant can count on.
  size_t share = 0;
};

// Thread-safe, and outlives its tickets.
class Admission {
 public:
  struct Memory {
    std::string device;
    size_t limit;
  };

  struct Usage {
    std::vector<MemoryUsage> memories;
    std::map<std::string, std::vector<Holding>> tenants;
    size_t waiting;
    size_t running;
  };

  // Called, with no lock of ours held, when a tenant's caches are in a call's way.
  using EmptyCaches = std::function<void(const std::string& tenant)>;

  Admission(const Settings& settings, std::vector<Memory> memories, EmptyCaches empty_caches);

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
  friend class Ticket;
  struct TicketState;

  struct Tenant {
    std::string name;
    std::vector<Holding*> memories;
    std::array<size_t, 3> running{};  // By lane.
    size_t waiting = 0;
    uint64_t last_turn = 0;
  };

  // By turn. Each tenant's calls have rising turns, which start just after the queue's front.
  using Queue = std::multimap<uint64_t, TicketState*>;

  // A ticket's, in one memory.
  struct Reservation {
    size_t asked = 0;  // In this run of the handler.
    size_t reserved = 0;
    size_t live = 0;  // In buffers.
    // What must be free before it starts: `asked`, less its credit.
    size_t needed = 0;

    size_t held() const { return std::max(reserved, live); }
  };

  // What a ticket holds, and what it waits for.
  struct TicketState {
    Holding& holding(size_t memory) const { return *tenant->memories[memory]; }
    size_t NeededWithRequest(size_t memory) const;
    void Hold(size_t memory, size_t reserved, size_t live);

    Tenant* tenant = nullptr;
    size_t request = 0;  // In bytes.
    absl::InlinedVector<Reservation, 2> reservations;
    Lane lane = Lane::kPoller;
    Lane wanted_lane = Lane::kPoller;
    // On the admission's clock: when it began to wait, or to run.
    uint64_t since = 0;
    std::optional<Queue::iterator> place;
    std::function<void()> wake;
    // How its last wait ended.
    absl::Status verdict;
  };

  Tenant& TenantNamed(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasAWorker(const TicketState& ticket) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t DelayToTheFront(const TicketState& ticket, size_t memory, size_t more) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t Shortfall(const TicketState& ticket) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckCouldEverFit(const TicketState& ticket) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool FitsBesideCaches(const TicketState& ticket) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool DoCachesSpoilItsShare(const TicketState& ticket) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EmptyCachesFor(const TicketState& ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckQueueHasRoom(const TicketState& ticket) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MoveTo(Lane lane, TicketState& ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dequeue(TicketState& ticket, absl::Status verdict) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Freed(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  TicketState* InTheWayOfTheFront() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Settings& settings_;
  EmptyCaches empty_caches_;

  mutable Mutex mutex_;
  std::deque<Ledger> memories_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Tenant> tenants_ ABSL_GUARDED_BY(mutex_);
  Queue queue_ ABSL_GUARDED_BY(mutex_);
  std::list<TicketState*> running_ ABSL_GUARDED_BY(mutex_);  // Those on a worker.
  std::array<size_t, 3> running_in_ ABSL_GUARDED_BY(mutex_){};
  size_t tenants_waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t clock_ ABSL_GUARDED_BY(mutex_) = 0;
  // Until this much more has been freed, no call that waits can start for that.
  size_t least_shortfall_ ABSL_GUARDED_BY(mutex_) = SIZE_MAX;
};

}  // namespace tensord
