// The threads that handlers run on. Admission bounds how many are busy.
#pragma once

#include <condition_variable>
#include <deque>
#include <system_error>
#include <thread>
#include <vector>

#include "kernels/core/mutex.h"
#include "server/transport/poller.h"

namespace tensord {

// Thread-safe. A thread is started only when all are busy, since most servers never need `most`.
class Workers {
 public:
  explicit Workers(size_t most) : most_(most) {
    const Lock lock(mutex_);
    AddThread();
  }

  static bool is_current() { return is_current_; }

  // The coroutine that awaits this goes on on a worker.
  auto Switch() {
    return Completion([this](Tag* tag) {
      const Lock lock(mutex_);
      ready_.push_back(tag);
      try {
        if (ready_.size() > idle_ && threads_.size() < most_) AddThread();
      } catch (const std::system_error&) {
        // The system allows no more threads, so the work waits for one that there is.
      }
      changed_.notify_one();
    });
  }

 private:
  void AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }

  void Work(const std::stop_token& stop) {
    is_current_ = true;
    Lock lock(mutex_);
    const auto has_work = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !ready_.empty(); };
    for (++idle_; changed_.wait(lock, stop, has_work); ++idle_) {
      --idle_;
      Tag* const tag = ready_.front();
      ready_.pop_front();
      const Unlock unlock(mutex_);
      tag->Complete(true);
    }
  }

  static inline thread_local bool is_current_ = false;

  size_t most_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Tag*> ready_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord
