// Decides when a call runs. It counts every byte of every device, overall and by tenant, and hands
// out workers. A call that could fit later waits in a queue where tenants take turns.
#pragma once

#include <algorithm>
#include <array>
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

// One memory, for all tenants or for one.
struct Budget {
  size_t limit = 0;
  size_t used = 0;
  // Parts of `used` that do not go away when calls end.
  size_t resident = 0;
  size_t cached = 0;
  // The part that is the requests of waiting calls.
  size_t waiting = 0;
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
    std::map<std::string, std::vector<Budget>> tenants;
    size_t waiting;
    size_t running;
  };

  // Called, with no lock of ours held, when caches are all that is in a call's way: first for its
  // tenant's, and then with null for everyone's.
  using EmptyCaches = std::function<void(const std::string* tenant)>;

  Admission(const Settings& settings, std::vector<Memory> memories, EmptyCaches empty_caches);

  // For a call whose request has come. That is in memory already, so it is counted, room or no
  // room.
  std::shared_ptr<Ticket> Open(const std::string& tenant, size_t request_bytes);

  // Host memory for a cache's entry, until the result is dropped. Null if there is no room.
  std::shared_ptr<void> ChargeForCache(const std::string& tenant, size_t bytes);

  // Says that bytes which are paid for have become resident or, if negative, have ceased to be.
  void NoteResident(const std::string& tenant, int memory, ptrdiff_t bytes);

  // For the operator's tensors. Takes what resident tensors leave, even if calls are using it.
  absl::Status TakeForShared(int memory, size_t bytes);
  void ReturnFromShared(int memory, size_t bytes);
  // Empties the caches if it is not.
  bool IsWithinLimit(int memory);

  Usage Snapshot() const;

 private:
  struct Tenant {
    std::string name;
    std::vector<Budget> memories;
    std::array<size_t, 3> running{};  // By lane.
    size_t waiting = 0;
    uint64_t last_turn = 0;
  };

  // By turn. Each tenant's calls have rising turns, which start just after the queue's front.
  using Queue = std::multimap<uint64_t, Ticket*>;

  // All of these need the mutex.
  Tenant& TenantNamed(const std::string& name);
  std::array<Budget*, 2> BudgetsOf(Tenant& tenant, size_t memory);
  bool DrawsOn(const Ticket& ticket, const Budget& budget, size_t memory) const;
  size_t RoomFor(const Ticket& ticket, const Budget& budget, size_t memory) const;
  size_t Shortfall(const Ticket& ticket);
  absl::Status CheckCouldEverFit(const Ticket& ticket, bool beside_caches);
  absl::Status CheckQueueHasRoom(const Ticket& ticket) const;
  void MoveTo(Lane lane, Ticket& ticket);
  void Dequeue(Ticket& ticket, absl::Status outcome);
  void Freed(size_t bytes);
  void Dispatch();
  Ticket* InTheWayOfTheFront();

  const Settings& settings_;
  std::vector<std::string> devices_;
  EmptyCaches empty_caches_;

  mutable std::mutex mutex_;
  std::vector<Budget> memories_;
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
