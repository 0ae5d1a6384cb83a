#include "server/admission.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Too little to keep a large call from its turn, or to fill the queue.
constexpr size_t kNegligibleBytes = 64 << 10;

size_t Minus(size_t a, size_t b) { return a - std::min(a, b); }
size_t Free(const Budget& budget) { return Minus(budget.limit, budget.used); }
size_t Index(Lane lane) { return static_cast<size_t>(lane); }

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
    devices_.push_back(std::move(memory.device));
    memories_.push_back({memory.limit});
  }
}

std::shared_ptr<Ticket> Admission::Open(const std::string& tenant, size_t request_bytes) {
  const std::lock_guard lock(mutex_);
  return std::make_shared<Ticket>(*this, TenantNamed(tenant), request_bytes);
}

std::shared_ptr<void> Admission::ChargeForCache(const std::string& tenant, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto budgets = BudgetsOf(TenantNamed(tenant), kHostMemory);
  if (bytes > std::min(Free(*budgets[0]), Free(*budgets[1]))) return nullptr;
  for (Budget* budget : budgets) {
    budget->used += bytes;
    budget->cached += bytes;
  }
  return {this, [this, budgets, bytes](void*) {
            const std::lock_guard lock(mutex_);
            for (Budget* budget : budgets) {
              budget->used -= bytes;
              budget->cached -= bytes;
            }
            Freed(bytes);
          }};
}

void Admission::NoteResident(const std::string& tenant, int memory, ptrdiff_t bytes) {
  const std::lock_guard lock(mutex_);
  for (Budget* budget : BudgetsOf(TenantNamed(tenant), memory)) budget->resident += bytes;
}

absl::Status Admission::TakeForShared(int memory, size_t bytes) {
  const std::lock_guard lock(mutex_);
  Budget& budget = memories_[memory];
  if (bytes > Minus(budget.limit, budget.resident)) {
    return Error(Reason::kOutOfMemory,
                 "it needs {} more on {}, whose memory-limit is {}, and resident tensors hold {}",
                 FormatBytes(bytes), devices_[memory], FormatBytes(budget.limit),
                 FormatBytes(budget.resident));
  }
  budget.used += bytes;
  budget.resident += bytes;
  Dispatch();  // A call that waits may no longer fit at all.
  return absl::OkStatus();
}

void Admission::ReturnFromShared(int memory, size_t bytes) {
  const std::lock_guard lock(mutex_);
  memories_[memory].used -= bytes;
  memories_[memory].resident -= bytes;
  Freed(bytes);
}

bool Admission::IsWithinLimit(int memory) {
  std::unique_lock lock(mutex_);
  if (memories_[memory].used <= memories_[memory].limit) return true;
  lock.unlock();
  empty_caches_(nullptr);
  return false;
}

Admission::Usage Admission::Snapshot() const {
  const std::lock_guard lock(mutex_);
  Usage usage{memories_, {}, queue_.size(), running_.size()};
  for (const auto& [name, tenant] : tenants_) usage.tenants[name] = tenant.memories;
  return usage;
}

Admission::Tenant& Admission::TenantNamed(const std::string& name) {
  Tenant& tenant = tenants_[name];
  if (tenant.memories.empty()) tenant.name = name;
  for (size_t memory = tenant.memories.size(); memory < memories_.size(); ++memory) {
    tenant.memories.push_back({std::min(memories_[memory].limit, settings_.tenant_memory_limit)});
  }
  return tenant;
}

std::array<Budget*, 2> Admission::BudgetsOf(Tenant& tenant, size_t memory) {
  return {&memories_[memory], &tenant.memories[memory]};
}

bool Admission::DrawsOn(const Ticket& ticket, const Budget& budget, size_t memory) const {
  return &budget == &memories_[memory] || &budget == &ticket.tenant_.memories[memory];
}

// What is free, less what would delay the call at the front of the queue. So small calls pass a
// large one that waits, and yet cannot starve it.
size_t Admission::RoomFor(const Ticket& ticket, const Budget& budget, size_t memory) const {
  const size_t free = Free(budget);
  if (queue_.empty()) return free;
  const Ticket& front = *queue_.begin()->second;
  if (&front == &ticket || !DrawsOn(front, budget, memory)) return free;
  size_t after_earlier = free;
  size_t after_all = free;
  for (const Ticket* other : running_) {
    if (other == &ticket || !DrawsOn(*other, budget, memory)) continue;
    after_all += other->claims_[memory].held();
    if (other->since_ < front.since_) after_earlier += other->claims_[memory].held();
  }
  const size_t needed = front.claims_[memory].needed;
  // Then it waits for some client to read or to send, which nobody else should have to.
  if (needed > after_all) return free;
  return std::min(free, std::max(Minus(after_earlier, needed), kNegligibleBytes));
}

// Zero if it can start. Else at least this much must be freed first, or SIZE_MAX if it lacks a
// worker.
size_t Admission::Shortfall(const Ticket& ticket) {
  if (ticket.wanted_lane_ != ticket.lane_) {
    const size_t lane = Index(ticket.wanted_lane_);
    // No tenant gets the last worker as well as all the others.
    const size_t share = Minus(settings_.workers, settings_.has_tenants() ? 1 : 0);
    if (running_in_[lane] >= settings_.workers ||
        ticket.tenant_.running[lane] >= std::max<size_t>(share, 1)) {
      return SIZE_MAX;
    }
  }
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    const Ticket::Claim& claim = ticket.claims_[memory];
    const size_t more = Minus(claim.needed, claim.reserved);
    for (const Budget* budget : BudgetsOf(ticket.tenant_, memory)) {
      const size_t room = more > 0 ? RoomFor(ticket, *budget, memory) : 0;
      if (more > room) return more - room;
    }
  }
  return 0;
}

absl::Status Admission::CheckCouldEverFit(const Ticket& ticket, bool beside_caches) {
  for (size_t memory = 0; memory < memories_.size(); ++memory) {
    if (ticket.claims_[memory].needed == 0) continue;
    const size_t needed =
        ticket.claims_[memory].needed + (memory == kHostMemory ? ticket.request_ : 0);
    for (const Budget* budget : BudgetsOf(ticket.tenant_, memory)) {
      if (needed + budget->resident + (beside_caches ? budget->cached : 0) <= budget->limit) {
        continue;
      }
      const bool look_equal =
          needed > budget->limit && FormatBytes(needed) == FormatBytes(budget->limit);
      return Error(Reason::kOutOfMemory, "this needs {}{} on {}, whose {} is {}{}",
                   look_equal ? "just over " : "", FormatBytes(needed), devices_[memory],
                   budget == &memories_[memory] ? "memory-limit" : "tenant-memory-limit",
                   FormatBytes(budget->limit),
                   needed > budget->limit ? ""
                                          : fmt::format(", and resident tensors hold {} of that",
                                                        FormatBytes(budget->resident)));
    }
  }
  return absl::OkStatus();
}

absl::Status Admission::CheckQueueHasRoom(const Ticket& ticket) const {
  const Tenant& tenant = ticket.tenant_;
  if (tenant.waiting > settings_.max_queue_length) {
    return Error(Reason::kOverloaded,
                 "the server is busy, and its max-queue-length is {}; try again later",
                 settings_.max_queue_length);
  }
  // One request may pass the tenant's share, or the largest could never wait.
  const size_t others = tenant.memories[kHostMemory].waiting - ticket.request_;
  if (ticket.request_ > kNegligibleBytes && others > settings_.max_queue_size / tenants_waiting_) {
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
  for (Budget* budget : BudgetsOf(ticket.tenant_, kHostMemory)) budget->waiting -= ticket.request_;
  ticket.outcome_ = std::move(outcome);
  if (ticket.wake_) std::exchange(ticket.wake_, nullptr)();
}

// Waiting calls hold their requests, so they can be in each other's way for good. Returns the last
// that is in the way of the first, once nothing runs that could change that.
Ticket* Admission::InTheWayOfTheFront() {
  if (queue_.empty()) return nullptr;
  const Ticket& front = *queue_.begin()->second;
  for (const Budget* budget : BudgetsOf(front.tenant_, kHostMemory)) {
    const auto draws_on_it = [&](const Ticket* other) {
      return DrawsOn(*other, *budget, kHostMemory);
    };
    const size_t needed = front.claims_[kHostMemory].needed;
    const size_t lasting = budget->resident + budget->cached + budget->waiting;
    if (needed == 0 || needed + lasting <= budget->limit ||
        std::ranges::any_of(running_, draws_on_it)) {
      continue;
    }
    for (auto last = std::prev(queue_.end()); last != queue_.begin(); --last) {
      if (last->second->request_ > 0 && draws_on_it(last->second)) return last->second;
    }
  }
  return nullptr;
}

void Admission::Freed(size_t bytes) {
  if (bytes >= least_shortfall_) return Dispatch();
  least_shortfall_ -= bytes;
}

void Admission::Dispatch() {
  least_shortfall_ = SIZE_MAX;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Ticket& ticket = *next++->second;
    if (!CheckCouldEverFit(ticket, /*beside_caches=*/true).ok()) {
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

void Ticket::Hold(size_t memory, size_t reserved, size_t live) {
  Claim& claim = claims_[memory];
  const size_t before = claim.held();
  claim.reserved = reserved;
  claim.live = live;
  for (Budget* budget : admission_.BudgetsOf(tenant_, memory)) {
    budget->used += claim.held() - before;
  }
}

void Ticket::SetRequest(size_t bytes) {
  for (Budget* budget : admission_.BudgetsOf(tenant_, kHostMemory)) {
    budget->used += bytes - request_;
  }
  request_ = bytes;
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
  for (const bool only_its_own : {true, false}) {
    if (admission_.CheckCouldEverFit(*this, /*beside_caches=*/true).ok()) break;
    RETURN_IF_ERROR(admission_.CheckCouldEverFit(*this, /*beside_caches=*/false));
    lock.unlock();
    admission_.empty_caches_(only_its_own ? &tenant_.name : nullptr);
    lock.lock();
  }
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
  for (Budget* budget : admission_.BudgetsOf(tenant_, kHostMemory)) budget->waiting += request_;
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
  for (const Budget* budget : admission_.BudgetsOf(tenant_, memory)) {
    if (unreserved <= Free(*budget)) continue;
    return Error(Reason::kOutOfMemory, "no room for {} more within the memory-limit of {}",
                 FormatBytes(bytes), admission_.devices_[memory]);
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
