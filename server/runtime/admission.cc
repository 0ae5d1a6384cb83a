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

Bytes& Bytes::Add(int memory, size_t bytes) {
  constexpr size_t kMost = size_t{1} << 60;
  bytes_.resize(std::max<size_t>(bytes_.size(), memory + 1));
  bytes_[memory] = std::min(bytes_[memory] + std::min(bytes, kMost), kMost);
  return *this;
}

bool MustWait(const absl::Status& status) { return absl::IsFailedPrecondition(status); }

Admission::Admission(const Settings& settings, std::vector<Memory> memories,
                     EmptyCaches empty_caches)
    : settings_(settings), empty_caches_(std::move(empty_caches)) {
  for (Memory& memory : memories) {
    memories_.emplace_back(settings, std::move(memory.device), memory.limit);
  }
}

std::shared_ptr<Ticket> Admission::Open(const std::string& tenant, size_t request_bytes) {
  const std::lock_guard lock(mutex_);
  return std::make_shared<Ticket>(*this, TenantNamed(tenant), request_bytes);
}

std::shared_ptr<void> Admission::ChargeForCache(const std::string& tenant, size_t bytes) {
  const std::lock_guard lock(mutex_);
  Holding& holding = *TenantNamed(tenant).memories[kHostMemory];
  if (bytes > memories_[kHostMemory].Room(holding)) return nullptr;
  holding.used += bytes;
  holding.cached += bytes;
  return {this, [this, &holding, bytes](void*) {
            const std::lock_guard lock(mutex_);
            holding.used -= bytes;
            holding.cached -= bytes;
            Freed(bytes);
          }};
}

void Admission::NoteResident(const std::string& tenant, int memory, ptrdiff_t bytes) {
  const std::lock_guard lock(mutex_);
  TenantNamed(tenant).memories[memory]->resident += bytes;
}

std::shared_ptr<void> Admission::ChargeForKeeping(const std::string& tenant, int memory,
                                                  const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  Holding& holding = *TenantNamed(tenant).memories[memory];
  memories_[memory].Keep(holding, buffer);
  Dispatch();
  return {this, [this, memory, &holding, &buffer](void*) {
            const std::lock_guard lock(mutex_);
            memories_[memory].StopKeeping(holding, buffer);
            Dispatch();
          }};
}

absl::Status Admission::CheckNotOverdrawn(const std::string& tenant, int memory) {
  const std::lock_guard lock(mutex_);
  return memories_[memory].CheckCouldEverFit(*TenantNamed(tenant).memories[memory], 0);
}

absl::Status Admission::TakeForShared(int memory, size_t bytes) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(memories_[memory].TakeForOperator(bytes));
  Dispatch();  // A call that waits may no longer fit at all.
  return absl::OkStatus();
}

void Admission::ReturnFromShared(int memory, size_t bytes) {
  const std::lock_guard lock(mutex_);
  memories_[memory].ReturnFromOperator(bytes);
  Freed(bytes);
}

absl::Status Admission::CheckCanReplaceShared(int memory, size_t bytes,
                                              const std::map<std::string, size_t>& kept) {
  const std::lock_guard lock(mutex_);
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
  const std::lock_guard lock(mutex_);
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
bool Admission::HasAWorker(const Ticket& ticket) const {
  if (ticket.wanted_lane_ == ticket.lane_) return true;
  const size_t lane = Index(ticket.wanted_lane_);
  const bool within_share = ticket.tenant_.running[lane] < settings_.worker_share();
  return running_in_[lane] < (within_share ? settings_.most_workers() : settings_.workers);
}

// How much the call at the front of the queue would lack, once the calls that came before it have
// ended, because the ticket took `more`. So small calls pass a large one, and yet cannot starve it.
size_t Admission::DelayToTheFront(const Ticket& ticket, size_t memory, size_t more) const {
  if (queue_.empty() || more <= kNegligibleBytes) return 0;
  const Ticket& front = *queue_.begin()->second;
  if (&front == &ticket) return 0;
  const auto room_after = [&](uint64_t started_before, size_t taken) {
    absl::flat_hash_map<const Holding*, size_t> ended;
    for (const Ticket* other : running_) {
      if (other == &ticket || other->since_ >= started_before) continue;
      ended[&other->holding(memory)] += other->claims_[memory].held();
    }
    return memories_[memory].Room(front.holding(memory), [&](const Holding& any) {
      return any.used - ended[&any] + (&any == &ticket.holding(memory) ? taken : 0);
    });
  };
  const size_t needed = front.claims_[memory].needed;
  // Then it waits for some client to read or to send, which nobody else should have to.
  if (needed > room_after(UINT64_MAX, 0)) return 0;
  return Minus(std::min(needed, room_after(front.since_, 0)), room_after(front.since_, more));
}

// Zero if it can start. Else at least this much must be freed first, or SIZE_MAX if it lacks a
// worker.
size_t Admission::Shortfall(const Ticket& ticket) const {
  if (!HasAWorker(ticket)) return SIZE_MAX;
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    const Ticket::Claim& claim = ticket.claims_[memory];
    const size_t more = Minus(claim.needed, claim.reserved);
    if (more == 0) continue;
    const size_t room = memories_[memory].Room(ticket.holding(memory));
    const size_t lacking = more > room ? more - room : DelayToTheFront(ticket, memory, more);
    if (lacking > 0) return lacking;
  }
  return 0;
}

absl::Status Admission::CheckCouldEverFit(const Ticket& ticket) const {
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    if (const size_t needed = ticket.NeededWithRequest(memory); needed > 0) {
      RETURN_IF_ERROR(memories_[memory].CheckCouldEverFit(ticket.holding(memory), needed));
    }
  }
  return absl::OkStatus();
}

bool Admission::FitsBesideCaches(const Ticket& ticket) const {
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    const size_t needed = ticket.NeededWithRequest(memory);
    if (needed > 0 && needed > memories_[memory].Room(ticket.holding(memory), BesideCalls)) {
      return false;
    }
  }
  return true;
}

// Or it would wait for other tenants, although all else that its tenant holds is within the share.
bool Admission::DoCachesSpoilItsShare(const Ticket& ticket) const {
  const Holding& holding = ticket.holding(kHostMemory);
  const Ticket::Claim& claim = ticket.claims_[kHostMemory];
  const size_t more = Minus(claim.needed, claim.reserved);
  const size_t share = memories_[kHostMemory].share();
  return more > 0 && holding.used + more > share && holding.used + more - holding.cached <= share &&
         Shortfall(ticket) > 0;
}

// Its tenant's go first, and those that are within another's share last.
void Admission::EmptyCachesFor(const Ticket& ticket, std::unique_lock<std::mutex>& lock) {
  const auto empty = [&](const Tenant& tenant) {
    lock.unlock();
    empty_caches_(tenant.name);
    lock.lock();
  };
  if (FitsBesideCaches(ticket) && !DoCachesSpoilItsShare(ticket)) return;
  empty(ticket.tenant_);
  for (const size_t safe : {memories_[kHostMemory].share(), size_t{0}}) {
    for (const auto& [name, tenant] : tenants_) {
      if (FitsBesideCaches(ticket)) return;
      if (BesideCalls(*tenant.memories[kHostMemory]) > safe) empty(tenant);
    }
  }
}

absl::Status Admission::CheckQueueHasRoom(const Ticket& ticket) const {
  if (ticket.tenant_.waiting > settings_.max_queue_length) {
    return Error(Reason::kOverloaded,
                 "the server is busy, and its max-queue-length is {}; try again later",
                 settings_.max_queue_length);
  }
  // One request may pass the tenant's part, or the largest could never wait.
  const Holding& holding = ticket.holding(kHostMemory);
  if (ticket.request_ > kNegligibleBytes && holding.used > memories_[kHostMemory].share() &&
      holding.waiting - ticket.request_ > settings_.max_queue_size / tenants_waiting_) {
    return Error(Reason::kOverloaded,
                 "the server is busy, and its max-queue-size is {}; try again later",
                 FormatBytes(settings_.max_queue_size));
  }
  return absl::OkStatus();
}

void Admission::MoveTo(Lane lane, Ticket& ticket) {
  const Lane old = std::exchange(ticket.lane_, lane);
  if (old == lane) return;
  if (old != Lane::kPoller) {
    --running_in_[Index(old)];
    --ticket.tenant_.running[Index(old)];
    running_.remove(&ticket);
  }
  if (lane != Lane::kPoller) {
    ++running_in_[Index(lane)];
    ++ticket.tenant_.running[Index(lane)];
    running_.push_back(&ticket);
    ticket.since_ = ++clock_;
  }
}

void Admission::Dequeue(Ticket& ticket, absl::Status outcome) {
  queue_.erase(*std::exchange(ticket.place_, std::nullopt));
  if (--ticket.tenant_.waiting == 0) --tenants_waiting_;
  ticket.holding(kHostMemory).waiting -= ticket.request_;
  ticket.outcome_ = std::move(outcome);
  if (ticket.wake_) std::exchange(ticket.wake_, nullptr)();
}

// Waiting calls hold their requests, so they can be in each other's way for good. Returns the last
// that is in the way of the first, unless one of those can still run and change that.
Ticket* Admission::InTheWayOfTheFront() const {
  const Ledger& ledger = memories_[kHostMemory];
  const auto is_stuck = [&](const Ticket& ticket) {
    return ticket.claims_[kHostMemory].needed >
           ledger.Room(ticket.holding(kHostMemory), BesideRunningCalls);
  };
  if (queue_.empty() || !is_stuck(*queue_.begin()->second)) return nullptr;
  const Holding& own = queue_.begin()->second->holding(kHostMemory);
  const bool others_count = ledger.Ceiling(own, BesideRunningCalls) < settings_.tenant_memory_limit;
  Ticket* last = nullptr;
  for (auto next = std::next(queue_.begin()); next != queue_.end(); ++next) {
    Ticket& ticket = *next->second;
    const Holding& holding = ticket.holding(kHostMemory);
    const bool competes =
        &holding == &own || (others_count && BesideRunningCalls(holding) > ledger.share());
    if (!competes || ticket.request_ == 0) continue;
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
    Ticket& ticket = *next++->second;
    if (!FitsBesideCaches(ticket)) {
      // Memory has become resident or cached meanwhile. Its handler will find that out for itself.
      for (Ticket::Claim& claim : ticket.claims_) claim.needed = 0;
      ticket.wanted_lane_ = Lane::kBrief;
    }
    if (const size_t shortfall = Shortfall(ticket); shortfall > 0) {
      least_shortfall_ = std::min(least_shortfall_, shortfall);
      continue;
    }
    MoveTo(ticket.wanted_lane_, ticket);
    for (size_t memory = 0; memory < memories_.size(); ++memory) {
      ticket.Hold(memory, ticket.claims_[memory].needed, ticket.claims_[memory].live);
    }
    Dequeue(ticket, absl::OkStatus());
  }
  while (Ticket* ticket = InTheWayOfTheFront()) {
    Dequeue(*ticket, Error(Reason::kOverloaded,
                           "the requests that wait fill the memory-limit or the "
                           "tenant-memory-limit; try again later"));
  }
}

Ticket::Ticket(Admission& admission, Tenant& tenant, size_t request_bytes)
    : admission_(admission), tenant_(tenant), claims_(tenant.memories.size()) {
  SetRequest(request_bytes);
}

Ticket::~Ticket() { Finish(); }

// Zero if it needs nothing that it does not have.
size_t Ticket::NeededWithRequest(size_t memory) const {
  const size_t needed = claims_[memory].needed;
  return needed > 0 && memory == kHostMemory ? needed + request_ : needed;
}

void Ticket::Hold(size_t memory, size_t reserved, size_t live) {
  Claim& claim = claims_[memory];
  const size_t before = claim.held();
  claim.reserved = reserved;
  claim.live = live;
  holding(memory).used += claim.held() - before;
}

void Ticket::SetRequest(size_t bytes) {
  holding(kHostMemory).used += bytes - std::exchange(request_, bytes);
}

size_t Ticket::LetGo(size_t kept) {
  admission_.MoveTo(Lane::kPoller, *this);
  size_t freed = 0;
  for (size_t memory = 0; memory < claims_.size(); ++memory) {
    Claim& claim = claims_[memory];
    const size_t before = claim.held();
    claim.asked = 0;
    Hold(memory, memory == kHostMemory && kept > 0 ? claim.live + kept : 0, claim.live);
    freed += Minus(before, claim.held());
  }
  return freed;
}

absl::Status Ticket::Reserve(Lane lane, const Bytes& more, const Bytes& credit) {
  std::unique_lock lock(admission_.mutex_);
  wanted_lane_ = std::max(lane, lane_);
  for (size_t memory = 0; memory < claims_.size(); ++memory) {
    Claim& claim = claims_[memory];
    claim.asked += more[memory];
    claim.needed = Minus(claim.asked, credit[memory]);
  }
  RETURN_IF_ERROR(admission_.CheckCouldEverFit(*this));
  admission_.EmptyCachesFor(*this, lock);
  const bool needs_a_thread = lane_ == Lane::kPoller && wanted_lane_ != Lane::kPoller;
  if (needs_a_thread || admission_.Shortfall(*this) > 0) return absl::FailedPreconditionError("");
  const bool changes_lane = wanted_lane_ != lane_;
  admission_.MoveTo(wanted_lane_, *this);
  for (size_t memory = 0; memory < claims_.size(); ++memory) {
    const Claim& claim = claims_[memory];
    Hold(memory, std::max(claim.asked, claim.reserved), claim.live);
  }
  if (changes_lane) admission_.Dispatch();
  return absl::OkStatus();
}

void Ticket::Enqueue(std::function<void()> wake) {
  const std::lock_guard lock(admission_.mutex_);
  LetGo(0);
  wanted_lane_ = std::max(wanted_lane_, Lane::kBrief);
  Queue& queue = admission_.queue_;
  if (tenant_.waiting++ == 0) {
    ++admission_.tenants_waiting_;
    tenant_.last_turn = queue.empty() ? 0 : queue.begin()->first;
  }
  place_ = queue.emplace(++tenant_.last_turn, this);
  since_ = ++admission_.clock_;
  holding(kHostMemory).waiting += request_;
  admission_.Dispatch();
  if (!place_) return;
  if (absl::Status full = admission_.CheckQueueHasRoom(*this); !full.ok()) {
    --tenant_.last_turn;
    return admission_.Dequeue(*this, std::move(full));
  }
  wake_ = std::move(wake);
}

bool Ticket::is_waiting() const {
  const std::lock_guard lock(admission_.mutex_);
  return place_.has_value();
}

absl::Status Ticket::Leave(absl::FunctionRef<absl::Status()> give_up) {
  const std::lock_guard lock(admission_.mutex_);
  wake_ = nullptr;
  if (!place_) return outcome_;
  admission_.Dequeue(*this, give_up());
  admission_.Dispatch();  // It may have held others back.
  return outcome_;
}

void Ticket::DropRequest() {
  const std::lock_guard lock(admission_.mutex_);
  const size_t freed = request_;
  SetRequest(0);
  admission_.Freed(freed);
}

void Ticket::Finish(size_t kept) {
  const std::lock_guard lock(admission_.mutex_);
  const bool had_a_worker = lane_ != Lane::kPoller;
  const size_t freed = request_ + LetGo(kept);
  SetRequest(0);
  had_a_worker ? admission_.Dispatch() : admission_.Freed(freed);
}

absl::Status Ticket::Charge(int memory, size_t bytes) {
  const std::lock_guard lock(admission_.mutex_);
  const Claim& claim = claims_[memory];
  const size_t unreserved = Minus(claim.live + bytes, claim.held());
  const Ledger& ledger = admission_.memories_[memory];
  if (unreserved > 0 && unreserved > ledger.Room(holding(memory))) {
    return Error(Reason::kOutOfMemory, "no room for {} more within the memory-limit of {}",
                 FormatBytes(bytes), ledger.device());
  }
  Hold(memory, claim.reserved, claim.live + bytes);
  return absl::OkStatus();
}

void Ticket::Refund(int memory, size_t bytes) {
  const std::lock_guard lock(admission_.mutex_);
  const Claim& claim = claims_[memory];
  const size_t before = claim.held();
  Hold(memory, claim.reserved, claim.live - bytes);
  admission_.Freed(before - claim.held());
}

}  // namespace tensord
