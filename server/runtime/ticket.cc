#include "server/runtime/ticket.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {

Ticket::Ticket(Admission& admission, const std::string& tenant, size_t request_bytes)
    : admission_(admission) {
  const Lock lock(admission_.mutex_);
  state_.tenant = &admission_.TenantNamed(tenant);
  state_.reservations.resize(admission_.memories_.size());
  SetRequest(request_bytes);
}

void Ticket::SetRequest(size_t bytes) {
  state_.holding(kHostMemory).used += bytes - std::exchange(state_.request, bytes);
}

size_t Ticket::LetGo(size_t kept) {
  admission_.MoveTo(Lane::kPoller, state_);
  size_t freed = 0;
  for (size_t memory = 0; memory < state_.reservations.size(); ++memory) {
    Reservation& reservation = state_.reservations[memory];
    const size_t before = reservation.held();
    reservation.asked = 0;
    state_.Hold(memory, memory == kHostMemory && kept > 0 ? reservation.live + kept : 0,
                reservation.live);
    freed += Minus(before, reservation.held());
  }
  return freed;
}

Outcome<> Ticket::Reserve(Lane lane, const BytesByMemory& more, const BytesByMemory& credit) {
  const Lock lock(admission_.mutex_);
  state_.wanted_lane = std::max(lane, state_.lane);
  for (size_t memory = 0; memory < state_.reservations.size(); ++memory) {
    Reservation& reservation = state_.reservations[memory];
    reservation.asked += more[memory];
    reservation.needed = Minus(reservation.asked, credit[memory]);
  }
  RETURN_IF_ERROR(admission_.CheckCouldEverFit(state_));
  admission_.EmptyCachesFor(state_);
  const bool needs_a_thread = state_.lane == Lane::kPoller && state_.wanted_lane != Lane::kPoller;
  if (needs_a_thread || admission_.Shortfall(state_) > 0) return Outcome<>::MustWait();
  const bool changes_lane = state_.wanted_lane != state_.lane;
  admission_.MoveTo(state_.wanted_lane, state_);
  for (size_t memory = 0; memory < state_.reservations.size(); ++memory) {
    const Reservation& reservation = state_.reservations[memory];
    state_.Hold(memory, std::max(reservation.asked, reservation.reserved), reservation.live);
  }
  if (changes_lane) admission_.Dispatch();
  return absl::OkStatus();
}

BytesByMemory Ticket::Asked() const {
  const Lock lock(admission_.mutex_);
  BytesByMemory asked;
  for (int memory = 0; memory < std::ssize(state_.reservations); ++memory) {
    asked.Add(memory, state_.reservations[memory].asked);
  }
  return asked;
}

void Ticket::AskOnlyFor(const BytesByMemory& earlier) {
  const Lock lock(admission_.mutex_);
  for (size_t memory = 0; memory < state_.reservations.size(); ++memory) {
    Reservation& reservation = state_.reservations[memory];
    reservation.asked = std::min(reservation.asked, earlier[memory] + reservation.live);
  }
}

void Ticket::Enqueue(std::function<void()> wake) {
  const Lock lock(admission_.mutex_);
  LetGo(0);
  state_.wanted_lane = std::max(state_.wanted_lane, Lane::kBrief);
  Admission::Queue& queue = admission_.queue_;
  if (state_.tenant->waiting++ == 0) {
    ++admission_.tenants_waiting_;
    state_.tenant->last_turn = queue.empty() ? 0 : queue.begin()->first;
  }
  state_.place = queue.emplace(++state_.tenant->last_turn, &state_);
  state_.since = ++admission_.clock_;
  state_.holding(kHostMemory).waiting += state_.request;
  admission_.Dispatch();
  if (!state_.place) return;
  if (absl::Status full = admission_.CheckQueueHasRoom(state_); !full.ok()) {
    --state_.tenant->last_turn;
    return admission_.Dequeue(state_, std::move(full));
  }
  state_.wake = std::move(wake);
}

bool Ticket::is_waiting() const {
  const Lock lock(admission_.mutex_);
  return state_.place.has_value();
}

absl::Status Ticket::Leave(absl::FunctionRef<absl::Status()> give_up) {
  const Lock lock(admission_.mutex_);
  state_.wake = nullptr;
  if (!state_.place) return state_.verdict;
  admission_.Dequeue(state_, give_up());
  admission_.Dispatch();  // It may have held others back.
  return state_.verdict;
}

std::shared_ptr<Ticket> Ticket::Renew(const std::string& tenant) {
  Lock lock(admission_.mutex_);
  const size_t request_bytes = state_.request;
  lock.unlock();
  auto next = std::make_shared<Ticket>(admission_, tenant, request_bytes);
  Finish();
  return next;
}

void Ticket::DropRequest() {
  const Lock lock(admission_.mutex_);
  const size_t freed = state_.request;
  SetRequest(0);
  admission_.Freed(freed);
}

void Ticket::Finish(size_t kept) {
  const Lock lock(admission_.mutex_);
  const bool had_a_worker = state_.lane != Lane::kPoller;
  const size_t freed = state_.request + LetGo(kept);
  SetRequest(0);
  had_a_worker ? admission_.Dispatch() : admission_.Freed(freed);
}

absl::Status Ticket::Charge(int memory, size_t bytes) {
  const Lock lock(admission_.mutex_);
  const Reservation& reservation = state_.reservations[memory];
  const size_t unreserved = Minus(reservation.live + bytes, reservation.held());
  const Ledger& ledger = admission_.memories_[memory];
  if (unreserved > 0 && unreserved > ledger.Room(state_.holding(memory))) {
    return Error(Reason::kOutOfMemory, "no room for {} more within the memory-limit of {}",
                 FormatBytes(bytes), ledger.device());
  }
  state_.Hold(memory, reservation.reserved, reservation.live + bytes);
  return absl::OkStatus();
}

void Ticket::Refund(int memory, size_t bytes) {
  const Lock lock(admission_.mutex_);
  const Reservation& reservation = state_.reservations[memory];
  const size_t before = reservation.held();
  state_.Hold(memory, reservation.reserved, reservation.live - bytes);
  admission_.Freed(before - reservation.held());
}

}  // namespace tensord
