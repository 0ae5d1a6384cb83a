// Counting and reusing the memory that tensors live in. Everything here is thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"

namespace tensord {

// The bytes that live tensors hold on one device.
class MemoryBudget {
 public:
  MemoryBudget(std::string device, size_t limit) : device_(std::move(device)), limit_(limit) {}

  // Fails with kOutOfMemory if `bytes` could never fit.
  absl::Status CheckFits(size_t bytes) const;
  // The same, and with kOverloaded if they do not fit now.
  absl::Status Reserve(size_t bytes);
  void Release(size_t bytes) { used_ -= bytes; }

  size_t limit() const { return limit_; }
  size_t used() const { return used_; }

 private:
  std::string device_;
  size_t limit_;
  std::atomic<size_t> used_ = 0;
};

// Host buffers that are kept for reuse when dropped, because the page faults of fresh memory cost
// more than most arithmetic. Outlives its buffers.
class BufferPool {
 public:
  struct Source {
    std::function<absl::StatusOr<void*>(size_t size)> allocate;
    std::function<void(void* data, size_t size)> free;
  };

  BufferPool(MemoryBudget& budget, Source source) : budget_(budget), source_(std::move(source)) {}
  ~BufferPool() { Trim(); }

  absl::StatusOr<BufferPtr> Allocate(size_t size);

  // Frees every spare block.
  void Trim() { KeepAtMost(0); }

 private:
  absl::StatusOr<void*> Take(size_t capacity);
  void Return(void* data, size_t capacity);
  void KeepAtMost(size_t bytes);
  size_t SpareLimit() const;

  MemoryBudget& budget_;
  Source source_;
  std::mutex mutex_;
  std::multimap<size_t, void*> spares_;  // By capacity.
  size_t spare_bytes_ = 0;
};

// "1.5 GiB"
std::string FormatBytes(size_t bytes);

}  // namespace tensord
