// The operator's tensors: those of the folder --preload, which every tenant can read.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/mutex.h"
#include "server/runtime/session.h"

namespace tensord {

// By name, with "shared/".
using SharedTensors = std::map<std::string, Resident, std::less<>>;

// Reads every tensor of the folder's .npy, .npz and .safetensors files, or fails with the file and
// the cause. All headers are checked, and the total size against `room`, before any element is
// read.
absl::StatusOr<SharedTensors> ReadSharedTensors(const std::string& folder, Device& device,
                                                size_t room, const std::stop_token& stop,
                                                const AccountPtr& account);

// The set in force, which is only ever replaced whole. Thread-safe.
class SharedStore {
 public:
  std::shared_ptr<const SharedTensors> Get() const {
    const Lock lock(mutex_);
    return tensors_;
  }

  void Replace(SharedTensors tensors) {
    auto other = std::make_shared<const SharedTensors>(std::move(tensors));
    const Lock lock(mutex_);
    tensors_.swap(other);  // The old set is freed outside the lock.
  }

  // Whether the last load failed, so that the set may not be the folder's.
  std::atomic<bool> is_stale = false;

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const SharedTensors> tensors_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<SharedTensors>();
};

}  // namespace tensord
