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

// A set in force, which is only ever replaced whole. Thread-safe.
template <class Set>
class InForce {
 public:
  std::shared_ptr<const Set> Get() const {
    const Lock lock(mutex_);
    return set_;
  }

  void Replace(Set set) {
    auto other = std::make_shared<const Set>(std::move(set));
    const Lock lock(mutex_);
    set_.swap(other);  // The old set is freed outside the lock.
  }

  // Whether the last load failed, so that the set may not be the folder's.
  std::atomic<bool> is_stale = false;

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const Set> set_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Set>();
};

using SharedStore = InForce<SharedTensors>;

}  // namespace tensord
