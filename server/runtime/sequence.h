// Which of a client's numbered requests have succeeded. A client whose stream has broken, or that
// has cancelled it, learns from this which requests to send again.
#pragma once

#include <algorithm>
#include <cstdint>

#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>

#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "server/runtime/outcome.h"

namespace tensord {

// Thread-safe.
class Sequence {
 public:
  struct Progress {
    // The highest number that has succeeded. It is final once nothing is running.
    uint64_t completed;
    bool is_running;
  };

  // Refuses a number that has been settled.
  Outcome<> Run(uint64_t number, absl::FunctionRef<Outcome<>()> work) {
    {
      const Lock lock(mutex_);
      if (number <= settled_) {
        return Error(Reason::kSkipped, "skipped, since the sequence {} has been settled", number);
      }
      ++running_;
    }
    bool succeeded = false;
    const absl::Cleanup end = [&] {
      const Lock lock(mutex_);
      --running_;
      if (succeeded) completed_ = std::max(completed_, number);
    };
    Outcome<> outcome = work();
    succeeded = outcome.done();
    return outcome;
  }

  // No request with a number up to `through` begins after this.
  Progress Settle(uint64_t through) {
    const Lock lock(mutex_);
    settled_ = std::max(settled_, through);
    return {completed_, running_ > 0};
  }

 private:
  Mutex mutex_;
  uint64_t settled_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t completed_ ABSL_GUARDED_BY(mutex_) = 0;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord
