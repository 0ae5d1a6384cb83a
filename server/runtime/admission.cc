#include "server/runtime/admission.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Too little to keep a large call from its turn, or to fill the queue.
constexpr size_t kNegligibleBytes = 64 << 10;

size_t Index(Lane lane) { return static_cast<size_t>(lane); }

size_t BesideCalls(const Holding& holding) { return holding.resident + holding.cached; }
size_t BesideRunningCalls(const Holding& holding) { return BesideCalls(holding) + holding.waiting; }

}  // namespace

BytesByMemory& BytesByMemory::Add(int memory, size_t bytes) {
  constexpr size_t kMost = size_t{1} << 60;
  bytes_.resize(std::max<size_t>(bytes_.size(), memory + 1));
  bytes_[memory] = std::min(bytes_[memory] + std::min(bytes, kMost), kMost);
  return *this;
}

Admission::Admission(const Settings& settings, std::vector<Memory> memories,
                     EmptyCaches empty_caches)
    : settings_(settings), empty_caches_(std::move(empty_caches)) {
  for (Memory& memory : memories) {
    memories_.emplace_back(settings, std::move(memory.device), memory.limit);
  }
}

std::shared_ptr<void> Admission::ChargeForCache(const std::string& tenant, size_t bytes) {
  const Lock lock(mutex_);
  Holding& holding = *TenantNamed(tenant).memories[kHostMemory];
  if (bytes > memories_[kHostMemory].Room(holding)) return nullptr;
  holding.used += bytes;
  holding.cached += bytes;
  return {this, [this, &holding, bytes](void*) {
            const Lock lock(mutex_);
            holding.used -= bytes;
            holding.cached -= bytes;
            Freed(bytes);
          }};
}

void Admission::NoteResident(const std::string& tenant, int memory, ptrdiff_t bytes) {
  const Lock lock(mutex_);
  TenantNamed(tenant).memories[memory]->resident += bytes;
  // A call that waits for this memory would now wait in vain.
  if (bytes > 0 && !queue_.empty()) Dispatch();
}

std::shared_ptr<void> Admission::ChargeForKeeping(const std::string& tenant, int memory,
                                                  const Buffer& buffer) {
  const Lock lock(mutex_);
  Holding& holding = *TenantNamed(tenant).memories[memory];
  memories_[memory].Keep(holding, buffer);
  Dispatch();
  return {this, [this, memory, &holding, &buffer](void*) {
            const Lock lock(mutex_);
            memories_[memory].StopKeeping(holding, buffer);
            Dispatch();
          }};
}

absl::Status Admission::CheckNotOverdrawn(const std::string& tenant, int memory) {
  const Lock lock(mutex_);
  return memories_[memory].CheckCouldEverFit(*TenantNamed(tenant).memories[memory], 0);
}

absl::Status Admission::TakeForShared(int memory, size_t bytes) {
  const Lock lock(mutex_);
  RETURN_IF_ERROR(memories_[memory].TakeForOperator(bytes));
  Dispatch();  // A call that waits may no longer fit at all.
  return absl::OkStatus();
}

void Admission::ReturnFromShared(int memory, size_t bytes) {
  const Lock lock(mutex_);
  memories_[memory].ReturnFromOperator(bytes);
  Freed(bytes);
}

absl::Status Admission::CheckCanReplaceShared(int memory, size_t bytes,
                                              const std::map<std::string, size_t>& kept) {
  const Lock lock(mutex_);
  absl::flat_hash_map<const Holding*, size_t> by_holding;
  for (const auto& [name, size] : kept) by_holding[TenantNamed(name).memories[memory]] = size;
  return memories_[memory].CheckCanReplace(bytes,
                                           [&](const Holding& any) { return by_holding[&any]; });
}

bool Admission::IsWithinLimit(int memory) {
  const Usage usage = Snapshot();
  if (usage.memories[memory].used <= usage.memories[memory].limit) return true;
  for (const auto& tenant : usage.tenants) empty_caches_(tenant.first);
  return false;
}

Admission::Usage Admission::Snapshot() const {
  const Lock lock(mutex_);
  Usage usage{.waiting = queue_.size(), .running = running_.size()};
  for (const Ledger& ledger : memories_) {
    usage.memories.push_back({ledger.Total(), ledger.limit(), ledger.share()});
  }
  for (const auto& [name, tenant] : tenants_) {
    for (const Holding* holding : tenant.memories) usage.tenants[name].push_back(*holding);
  }
  return usage;
}

Admission::Tenant& Admission::TenantNamed(const std::string& name) {
  const auto [entry, is_new] = tenants_.try_emplace(name);
  Tenant& tenant = entry->second;
  if (is_new) {
    tenant.name = name;
    for (Ledger& ledger : memories_) tenant.memories.push_back(&ledger.AddTenant());
  }
  return tenant;
}

// Work cannot be taken off a worker. So idle workers are anyone's, and a tenant that finds its
// share of them taken gets more threads, among which the system divides the cores.
bool Admission::HasAWorker(const TicketState& ticket) const {
  if (ticket.wanted_lane == ticket.lane) return true;
  const size_t lane = Index(ticket.wanted_lane);
  const bool within_share = ticket.tenant->running[lane] < settings_.worker_share();
  return running_in_[lane] < (within_share ? settings_.most_workers() : settings_.workers);
}

// How much the call at the front of the queue would lack, once the calls that came before it have
// ended, because the ticket took `more`. So small calls pass a large one, and yet cannot starve it.
size_t Admission::DelayToTheFront(const TicketState& ticket, size_t memory, size_t more) const {
  if (queue_.empty() || more <= kNegligibleBytes) return 0;
  const TicketState& front = *queue_.begin()->second;
  if (&front == &ticket) return 0;
  const auto room_after = [&](uint64_t started_before,
                              size_t taken) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    absl::flat_hash_map<const Holding*, size_t> ended;
    for (const TicketState* other : running_) {
      if (other == &ticket || other->since >= started_before) continue;
      ended[&other->holding(memory)] += other->reservations[memory].held();
    }
    return memories_[memory].Room(front.holding(memory), [&](const Holding& any) {
      return any.used - ended[&any] + (&any == &ticket.holding(memory) ? taken : 0);
    });
  };
  const size_t needed = front.reservations[memory].needed;
  // Then it waits for some client to read or to send, which nobody else should have to.
  if (needed > room_after(UINT64_MAX, 0)) return 0;
  return Minus(std::min(needed, room_after(front.since, 0)), room_after(front.since, more));
}

// Zero if it can start. Else at least this much must be freed first, or SIZE_MAX if it lacks a
// worker.
size_t Admission::Shortfall(const TicketState& ticket) const {
  if (!HasAWorker(ticket)) return SIZE_MAX;
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    const Reservation& reservation = ticket.reservations[memory];
    const size_t more = Minus(reservation.needed, reservation.reserved);
    if (more == 0) continue;
    const size_t room = memories_[memory].Room(ticket.holding(memory));
    const size_t lacking = more > room ? more - room : DelayToTheFront(ticket, memory, more);
    if (lacking > 0) return lacking;
  }
  return 0;
}

absl::Status Admission::CheckCouldEverFit(const TicketState& ticket) const {
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    if (const size_t needed = ticket.NeededWithRequest(memory); needed > 0) {
      RETURN_IF_ERROR(memories_[memory].CheckCouldEverFit(ticket.holding(memory), needed));
    }
  }
  return absl::OkStatus();
}

bool Admission::FitsBesideCaches(const TicketState& ticket) const {
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    const size_t needed = ticket.NeededWithRequest(memory);
    if (needed > 0 && needed > memories_[memory].Room(ticket.holding(memory), BesideCalls)) {
      return false;
    }
  }
  return true;
}

// Or it would wait for other tenants, although all else that its tenant holds is within the share.
bool Admission::DoCachesSpoilItsShare(const TicketState& ticket) const {
  const Holding& holding = ticket.holding(kHostMemory);
  const Reservation& reservation = ticket.reservations[kHostMemory];
  const size_t more = Minus(reservation.needed, reservation.reserved);
  const size_t share = memories_[kHostMemory].share();
  return more > 0 && holding.used + more > share && holding.used + more - holding.cached <= share &&
         Shortfall(ticket) > 0;
}

// Its tenant's go first, and those that are within another's share last.
void Admission::EmptyCachesFor(const TicketState& ticket) {
  const auto empty = [&](const Tenant& tenant) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Unlock unlock(mutex_);
    empty_caches_(tenant.name);
  };
  if (FitsBesideCaches(ticket) && !DoCachesSpoilItsShare(ticket)) return;
  empty(*ticket.tenant);
  for (const size_t safe : {memories_[kHostMemory].share(), size_t{0}}) {
    for (const auto& [name, tenant] : tenants_) {
      if (FitsBesideCaches(ticket)) return;
      if (BesideCalls(*tenant.memories[kHostMemory]) > safe) empty(tenant);
    }
  }
}

absl::Status Admission::CheckQueueHasRoom(const TicketState& ticket) const {
  if (ticket.tenant->waiting > settings_.max_queue_length) {
    return Error(Reason::kOverloaded,
                 "the server is busy, and its max-queue-length is {}; try again later",
                 settings_.max_queue_length);
  }
  // One request may pass the tenant's part, or the largest could never wait.
  const Holding& holding = ticket.holding(kHostMemory);
  if (ticket.request > kNegligibleBytes && holding.used > memories_[kHostMemory].share() &&
      holding.waiting - ticket.request > settings_.max_queue_size / tenants_waiting_) {
    return Error(Reason::kOverloaded,
                 "the server is busy, and its max-queue-size is {}; try again later",
                 FormatBytes(settings_.max_queue_size));
  }
  return absl::OkStatus();
}

void Admission::MoveTo(Lane lane, TicketState& ticket) {
  const Lane old = std::exchange(ticket.lane, lane);
  if (old == lane) return;
  if (old != Lane::kPoller) {
    --running_in_[Index(old)];
    --ticket.tenant->running[Index(old)];
    running_.remove(&ticket);
  }
  if (lane != Lane::kPoller) {
    ++running_in_[Index(lane)];
    ++ticket.tenant->running[Index(lane)];
    running_.push_back(&ticket);
    ticket.since = ++clock_;
  }
}

void Admission::Dequeue(TicketState& ticket, absl::Status verdict) {
  queue_.erase(*std::exchange(ticket.place, std::nullopt));
  if (--ticket.tenant->waiting == 0) --tenants_waiting_;
  ticket.holding(kHostMemory).waiting -= ticket.request;
  ticket.verdict = std::move(verdict);
  if (ticket.wake) std::exchange(ticket.wake, nullptr)();
}

// Waiting calls hold their requests, so they can be in each other's way for good. Returns the last
// that is in the way of the first, unless one of those can still run and change that.
Admission::TicketState* Admission::InTheWayOfTheFront() const {
  const Ledger& ledger = memories_[kHostMemory];
  const auto is_stuck = [&](const TicketState& ticket) {
    return ticket.reservations[kHostMemory].needed >
           ledger.Room(ticket.holding(kHostMemory), BesideRunningCalls);
  };
  if (queue_.empty() || !is_stuck(*queue_.begin()->second)) return nullptr;
  const Holding& own = queue_.begin()->second->holding(kHostMemory);
  const bool others_count = ledger.Ceiling(own, BesideRunningCalls) < settings_.tenant_memory_limit;
  TicketState* last = nullptr;
  for (auto next = std::next(queue_.begin()); next != queue_.end(); ++next) {
    TicketState& ticket = *next->second;
    const Holding& holding = ticket.holding(kHostMemory);
    const bool competes =
        &holding == &own || (others_count && BesideRunningCalls(holding) > ledger.share());
    if (!competes || ticket.request == 0) continue;
    if (!is_stuck(ticket)) return nullptr;
    last = &ticket;
  }
  return last;
}

void Admission::Freed(size_t bytes) {
  if (bytes >= least_shortfall_) return Dispatch();
  least_shortfall_ -= bytes;
}

void Admission::Dispatch() {
  least_shortfall_ = SIZE_MAX;
  for (auto next = queue_.begin(); next != queue_.end();) {
    TicketState& ticket = *next++->second;
    if (!FitsBesideCaches(ticket)) {
      // Memory has become resident or cached meanwhile. Its handler will find that out for itself.
      for (Reservation& reservation : ticket.reservations) reservation.needed = 0;
      ticket.wanted_lane = Lane::kBrief;
    }
    if (const size_t shortfall = Shortfall(ticket); shortfall > 0) {
      least_shortfall_ = std::min(least_shortfall_, shortfall);
      continue;
    }
    MoveTo(ticket.wanted_lane, ticket);
    for (size_t memory = 0; memory < memories_.size(); ++memory) {
      ticket.Hold(memory, ticket.reservations[memory].needed, ticket.reservations[memory].live);
    }
    Dequeue(ticket, absl::OkStatus());
  }
  while (TicketState* ticket = InTheWayOfTheFront()) {
    Dequeue(*ticket, Error(Reason::kOverloaded,
                           "the requests that wait fill the memory-limit or the "
                           "tenant-memory-limit; try again later"));
  }
}

// Zero if it needs nothing that it does not have.
size_t Admission::TicketState::NeededWithRequest(size_t memory) const {
  const size_t needed = reservations[memory].needed;
  return needed > 0 && memory == kHostMemory ? needed + request : needed;
}

void Admission::TicketState::Hold(size_t memory, size_t reserved, size_t live) {
  Reservation& reservation = reservations[memory];
  const size_t before = reservation.held();
  reservation.reserved = reserved;
  reservation.live = live;
  holding(memory).used += reservation.held() - before;
}

}  // namespace tensord
