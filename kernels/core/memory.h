// Paying for and reusing the memory that tensors live in. Everything here is thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/mutex.h"

namespace tensord {

// Memories are numbered: the host's, then each GPU's.
inline constexpr int kHostMemory = 0;

// Pays for buffers, each of which keeps its account alive.
class Account {
 public:
  virtual ~Account() = default;
  virtual absl::Status Charge(int memory, size_t bytes) = 0;
  virtual void Refund(int memory, size_t bytes) = 0;

  // One that counts nothing.
  static std::shared_ptr<Account> Unlimited();
};

using AccountPtr = std::shared_ptr<Account>;

// Host buffers that are kept for reuse when dropped, because the page faults of fresh memory cost
// more than most arithmetic. Outlives its buffers.
class BufferPool {
 public:
  struct Source {
    std::function<absl::StatusOr<void*>(size_t size)> allocate;
    std::function<void(void* data, size_t size)> free;
    // Optional, and need not keep the content. It frees the block if it fails. With it, a block is
    // no larger than its buffer, so that tensors take what they are charged.
    std::function<absl::StatusOr<void*>(void* data, size_t size, size_t new_size)> resize;
  };

  // Spare blocks never take the pool past `limit`.
  BufferPool(size_t limit, Source source) : limit_(limit), source_(std::move(source)) {}
  ~BufferPool() { Trim(); }

  absl::StatusOr<BufferPtr> Allocate(size_t size, const AccountPtr& account);

  // Frees every spare block.
  void Trim() { KeepAtMost(0); }

  // How much of the limit no buffer has.
  size_t idle_bytes() const { return limit_ - std::min(limit_, lent_bytes_.load()); }

 private:
  absl::StatusOr<void*> Take(size_t capacity);
  void Return(void* data, size_t capacity);
  void KeepAtMost(size_t bytes);
  size_t SpareLimit() const;

  size_t limit_;
  Source source_;
  Mutex mutex_;
  std::multimap<size_t, void*> spares_ ABSL_GUARDED_BY(mutex_);  // By capacity.
  size_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<size_t> lent_bytes_ = 0;
};

// "1.5 GiB"
std::string FormatBytes(size_t bytes);

}  // namespace tensord
