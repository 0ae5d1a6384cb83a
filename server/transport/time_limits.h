// Stops work that runs for too long. All have the same limit, so they fall due in the order that
// they began, and beginning or ending one wakes no thread.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <stop_token>
#include <thread>

#include "kernels/core/mutex.h"
#include "server/settings.h"

namespace tensord {

// Thread-safe.
class TimeLimits {
  struct Entry {
    Clock::time_point due;
    std::stop_source stop;
  };

 public:
  // Requests the stop at the limit, unless it has been destroyed by then.
  class Watch {
   public:
    Watch(TimeLimits& limits, const std::stop_source& stop) : limits_(limits) {
      const Lock lock(limits.mutex_);
      entry_ = limits.entries_.insert(limits.entries_.end(), {Clock::now() + limits.limit_, stop});
    }
    Watch(const Watch&) = delete;
    ~Watch() {
      const Lock lock(limits_.mutex_);
      limits_.entries_.erase(entry_);
    }

   private:
    TimeLimits& limits_;
    std::list<Entry>::iterator entry_;
  };

  explicit TimeLimits(Clock::duration limit) : limit_(limit) {}

 private:
  void Enforce(const std::stop_token& end) {
    Lock lock(mutex_);
    std::condition_variable_any never;
    while (!end.stop_requested()) {
      const Clock::time_point now = Clock::now();
      Clock::time_point next = now + limit_;  // None that begins later is due sooner.
      for (Entry& entry : entries_) {
        if (entry.due <= now) {
          entry.stop.request_stop();
        } else {
          next = std::min(next, entry.due);
        }
      }
      never.wait_until(lock, end, next, [] { return false; });
    }
  }

  const Clock::duration limit_;
  Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_{[this](const std::stop_token& end) { Enforce(end); }};
};

}  // namespace tensord
