// The threads that handlers run on. Admission bounds how many are busy.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "server/transport/poller.h"

namespace tensord {

// Thread-safe. A thread is started only when all are busy, since most servers never need `most`.
class Workers {
 public:
  explicit Workers(size_t most) : most_(most) { AddThread(); }

  // The coroutine that awaits this goes on on a worker.
  auto Switch() {
    return Completion([this](Tag* tag) {
      const std::lock_guard lock(mutex_);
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
  void AddThread() {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }

  void Work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (++idle_; changed_.wait(lock, stop, [&] { return !ready_.empty(); }); ++idle_) {
      --idle_;
      Tag* const tag = ready_.front();
      ready_.pop_front();
      lock.unlock();
      tag->Complete(true);
      lock.lock();
    }
  }

  size_t most_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Tag*> ready_;
  size_t idle_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace tensord
