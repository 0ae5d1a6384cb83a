// A clock for holding clients to a time. It stands still while the server does not run, as in a
// paused container, since what they sent meanwhile has not been read.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "server/settings.h"

namespace tensord {

class Uptime {
 public:
  static constexpr std::chrono::milliseconds kTick{250};

  // Thread-safe. It may be ahead between a pause and the next Tick, so judge nobody late by it
  // then.
  Clock::time_point now() const { return Clock::now() - paused_.load(); }

  // For one thread to call once in kTick. A much longer gap was a pause. Returns now().
  Clock::time_point Tick() {
    const Clock::time_point real = Clock::now();
    paused_ = paused_.load() + std::max(real - last_tick_ - kTick * 5 / 4, Clock::duration{});
    last_tick_ = real;
    return real - paused_.load();
  }

 private:
  Clock::time_point last_tick_ = Clock::now();
  std::atomic<Clock::duration> paused_{};
};

}  // namespace tensord
