// Page-locked host memory, which a GPU copies to and from by itself.
#pragma once

#include <cstddef>
#include <map>

#include "kernels/core/memory.h"
#include "kernels/core/mutex.h"

namespace tensord::cuda {

// Stands between a BufferPool and the driver. The driver's free waits for the GPU's kernels, and
// any thread may drop a buffer, so blocks are only collected here until FreeSurplus. The smallest
// stay even then, up to `floor` bytes, so that a small call after a quiet spell need pin nothing.
// Thread-safe.
class PinnedBlocks {
 public:
  PinnedBlocks(size_t floor, BufferPool::Source driver);
  ~PinnedBlocks();

  // May wait for the GPU.
  absl::StatusOr<void*> Take(size_t size);
  // Never waits. Returns whether FreeSurplus has work to do.
  bool Return(void* data, size_t size);
  // May wait for the GPU.
  void FreeSurplus() { KeepAtMost(floor_); }

 private:
  void KeepAtMost(size_t bytes);

  size_t floor_;
  BufferPool::Source driver_;
  // Held through the driver's free, as `mutex_` never is.
  Mutex freeing_;
  Mutex mutex_;
  std::multimap<size_t, void*> returned_ ABSL_GUARDED_BY(mutex_);  // By size.
  size_t returned_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord::cuda
