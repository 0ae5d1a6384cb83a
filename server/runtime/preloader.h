// Loads the shared tensors on a thread of its own, so that timers, signals and probes go on.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "kernels/core/mutex.h"
#include "server/runtime/runtime.h"

namespace tensord {

// Destroying it stops a load that is under way.
class Preloader {
 public:
  // Starts the first load, and tells `on_first` how that went, on the loading thread.
  Preloader(Runtime& runtime, std::function<void(absl::Status)> on_first);

  // Asks for another load, which is logged. If it fails, the old set stays.
  void Reload();

 private:
  void Run(const std::stop_token& stop, const std::function<void(absl::Status)>& on_first);
  absl::Status Load(const std::stop_token& stop);

  Runtime& runtime_;
  Mutex mutex_;
  std::condition_variable_any asked_;
  bool is_asked_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace tensord
