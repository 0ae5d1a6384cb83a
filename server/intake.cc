#include "server/intake.h"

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
    if (pass.wake_) pass.wake_();
  }
}

Intake::Pass::Pass(Intake& intake, const std::string& tenant, std::function<void()> wake)
    : intake_(intake) {
  const std::lock_guard lock(intake_.mutex_);
  line_ = &intake_.lines_[tenant];
  if (line_->waiting.size() >= intake_.settings_.max_queue_length) {
    status_ = Error(Reason::kOverloaded,
                    "requests wait to be received, and max-queue-length is {}; try again later",
                    intake_.settings_.max_queue_length);
    return;
  }
  list_ = &line_->waiting;
  place_ = list_->insert(list_->end(), this);
  intake_.Advance(*line_);
  wake_ = std::move(wake);
}

Intake::Pass::~Pass() {
  const std::lock_guard lock(intake_.mutex_);
  if (list_ != nullptr) list_->erase(place_);
  intake_.Advance(*line_);
}

bool Intake::Pass::IsItsTurn() {
  const std::lock_guard lock(intake_.mutex_);
  intake_.Advance(*line_);
  return list_ != &line_->waiting;
}

}  // namespace tensord
