#include "server/runtime/sequence.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "kernels/core/errors.h"

namespace tensord {

bool NumberSet::Contains(uint64_t number) const {
  const auto after = ranges_.upper_bound(number);
  return after != ranges_.begin() && std::prev(after)->second >= number;
}

void NumberSet::Insert(uint64_t number) {
  if (Contains(number)) return;
  auto after = ranges_.upper_bound(number);
  uint64_t last = number;
  if (after != ranges_.end() && after->first == number + 1) {
    last = after->second;
    after = ranges_.erase(after);
  }
  const bool follows = after != ranges_.begin() && std::prev(after)->second + 1 == number;
  (follows ? std::prev(after)->second : ranges_[number]) = last;
}

uint64_t NumberSet::KeepLatest() {
  constexpr size_t kMostRanges = 128;
  return ranges_.size() > kMostRanges ? ranges_.extract(ranges_.begin()).mapped() : 0;
}

Outcome<> Sequence::Run(uint64_t number, absl::FunctionRef<Outcome<>()> permit,
                        absl::FunctionRef<Outcome<>()> work) {
  {
    Lock lock(mutex_);
    while (running_.contains(number)) {
      RETURN_UNLESS_DONE(permit());
      ended_.wait(lock.native());
    }
    if (succeeded_.Contains(number)) {
      return Error(Reason::kAlreadyDone, "the request of sequence {} has succeeded already",
                   number);
    }
    if (number <= settled_) {
      return Error(
          Reason::kSkipped,
          "skipped, since the sequence {} has been settled, or may have run before a crash",
          number);
    }
    running_.insert(number);
  }
  bool succeeded = false;
  const absl::Cleanup end = [&] {
    const Lock lock(mutex_);
    running_.erase(number);
    ended_.notify_all();
    if (succeeded) succeeded_.Insert(number);
    // What is forgotten must not run again.
    settled_ = std::max(settled_, succeeded_.KeepLatest());
  };
  Outcome<> outcome = work();
  succeeded = outcome.done();
  return outcome;
}

Sequence::Progress Sequence::Settle(uint64_t through) {
  const Lock lock(mutex_);
  settled_ = std::max(settled_, through);
  return {succeeded_.highest(), !running_.empty()};
}

NumberSet Sequence::succeeded() const {
  const Lock lock(mutex_);
  return succeeded_;
}

}  // namespace tensord
