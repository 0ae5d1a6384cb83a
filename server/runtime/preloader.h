// Loads the shared tensors and the models on a thread of its own, so that timers, signals and
// probes go on.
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
  // As onnx::ReadModels, which needs protobuf.
  using ModelReader = absl::StatusOr<ModelSet> (*)(const std::string& folder, const ModelSet& old,
                                                   const RunContext& context, Device& cpu,
                                                   bool& has_problems);

  // Starts the first load, and tells `on_first` how that went, on the loading thread.
  Preloader(Runtime& runtime, ModelReader read_models, std::function<void(absl::Status)> on_first);

  // Asks for another load, which is logged. If it fails, the old set stays.
  void Reload();

 private:
  void Run(const std::stop_token& stop, const std::function<void(absl::Status)>& on_first);
  absl::Status LoadTensors(const std::stop_token& stop);
  absl::Status LoadModels(const std::stop_token& stop);

  Runtime& runtime_;
  ModelReader read_models_;
  Mutex mutex_;
  std::condition_variable_any asked_;
  bool is_asked_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace tensord
