#include "server/transport/intake.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {

void Intake::Advance(Line& line) const {
  if (line.waiting.empty()) return;
  const Clock::time_point now = Clock::now();
  while (!line.receiving.empty() && line.receiving.front()->since_ + kPatience <= now) {
    line.receiving.front()->list_ = nullptr;
    line.receiving.pop_front();
  }
  while (!line.waiting.empty() && line.receiving.size() < settings_.max_receiving) {
    Pass& pass = *line.waiting.front();
    line.receiving.splice(line.receiving.end(), line.waiting, pass.place_);
    pass.list_ = &line.receiving;
    pass.since_ = now;
    pass.wake_();
  }
}

Intake::Pass::Pass(Intake& intake, const std::string& tenant, absl::FunctionRef<std::string()> peer,
                   std::function<void()> wake)
    : intake_(intake), wake_(std::move(wake)) {
  const Lock lock(intake_.mutex_);
  line_ = &intake_.lines_[tenant];
  std::list<Pass*>& waiting = line_->waiting;
  refused_ = waiting.size() >= intake_.settings_.max_queue_length;
  if (refused_) return;
  if (waiting.empty() && line_->receiving.size() < intake_.settings_.max_receiving) {
    list_ = &line_->receiving;
    place_ = list_->insert(list_->end(), this);
    return;
  }
  // One after its connection's last, or after the front.
  peer_ = peer();
  for (const Pass* other : waiting) {
    if (other == waiting.front() || other->peer_ == peer_) turn_ = other->turn_ + 1;
  }
  list_ = &waiting;
  place_ = waiting.insert(std::ranges::upper_bound(waiting, turn_, {}, &Pass::turn_), this);
}

Intake::Pass::~Pass() {
  const Lock lock(intake_.mutex_);
  if (list_ != nullptr) list_->erase(place_);
  intake_.Advance(*line_);
}

absl::StatusOr<bool> Intake::Pass::IsItsTurn() {
  const Settings& settings = intake_.settings_;
  if (refused_) {
    return Error(Reason::kOverloaded,
                 "requests wait to be received, and max-queue-length is {}; try again later",
                 settings.max_queue_length);
  }
  const Lock lock(intake_.mutex_);
  intake_.Advance(*line_);
  if (list_ != &line_->waiting) return true;
  if (Clock::now() < since_ + settings.max_queue_time) return false;
  return Error(Reason::kOverloaded,
               "the request was not received within the max-queue-time of {}; try again later",
               FormatDuration(settings.max_queue_time));
}

}  // namespace tensord
