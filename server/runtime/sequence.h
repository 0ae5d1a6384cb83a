// Which of a client's numbered requests have succeeded, so that one that is sent again runs once.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include <absl/functional/function_ref.h>

#include "kernels/core/mutex.h"
#include "server/runtime/outcome.h"

namespace tensord {

// Numbers that mostly follow each other take little room.
class NumberSet {
 public:
  // The last of each run, by its first.
  using Ranges = std::map<uint64_t, uint64_t>;

  NumberSet() = default;
  explicit NumberSet(Ranges ranges) : ranges_(std::move(ranges)) {}

  const Ranges& ranges() const { return ranges_; }
  // 0 if it is empty.
  uint64_t highest() const { return ranges_.empty() ? 0 : ranges_.rbegin()->second; }
  bool Contains(uint64_t number) const;
  void Insert(uint64_t number);
  // Bounds its size. Returns the highest number that it has dropped, or 0.
  uint64_t KeepLatest();

 private:
  Ranges ranges_;
};

// Thread-safe.
class Sequence {
 public:
  struct Progress {
    // The highest number that has succeeded. It is final once nothing is running.
    uint64_t completed;
    bool is_running;
  };

  explicit Sequence(NumberSet succeeded = {}, uint64_t settled = 0)
      : settled_(settled), succeeded_(std::move(succeeded)) {}

  // Refuses a number that has succeeded or been settled. While another request of that number is
  // running it waits, if `permit` agrees to that.
  Outcome<> Run(uint64_t number, absl::FunctionRef<Outcome<>()> permit,
                absl::FunctionRef<Outcome<>()> work);

  // No request with a number up to `through` begins after this.
  Progress Settle(uint64_t through);

  NumberSet succeeded() const;

 private:
  mutable Mutex mutex_;
  uint64_t settled_ ABSL_GUARDED_BY(mutex_) = 0;
  NumberSet succeeded_ ABSL_GUARDED_BY(mutex_);
  std::set<uint64_t> running_ ABSL_GUARDED_BY(mutex_);
  std::condition_variable ended_;
};

}  // namespace tensord
