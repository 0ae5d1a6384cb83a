#include "kernels/core/memory.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr size_t kMaxSpareBytes = size_t{2} << 30;

// Eight sizes per doubling, so that tensors of about the same size share blocks.
size_t CapacityFor(size_t size) {
  const size_t step = std::max<size_t>(std::bit_floor(size) / 8, 64);
  return std::max((size + step - 1) / step * step, step);
}

}  // namespace

absl::Status MemoryBudget::CheckFits(size_t bytes) const {
  if (bytes <= limit_) return absl::OkStatus();
  return Error(Reason::kOutOfMemory, "this needs {} on {}, whose memory-limit is {}",
               FormatBytes(bytes), device_, FormatBytes(limit_));
}

absl::Status MemoryBudget::Reserve(size_t bytes) {
  RETURN_IF_ERROR(CheckFits(bytes));
  size_t used = used_;
  do {
    if (bytes > limit_ - used) {
      return Error(Reason::kOverloaded,
                   "no room for {} more on {}: {} of its memory-limit of {} are in use",
                   FormatBytes(bytes), device_, FormatBytes(used), FormatBytes(limit_));
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return absl::OkStatus();
}

absl::StatusOr<BufferPtr> BufferPool::Allocate(size_t size) {
  RETURN_IF_ERROR(budget_.Reserve(size));
  const absl::StatusOr<void*> block = Take(CapacityFor(size));
  if (!block.ok()) {
    budget_.Release(size);
    return block.status();
  }
  return std::make_shared<Buffer>(*block, size, Buffer::Place::kHost, [this, data = *block, size] {
    budget_.Release(size);
    Return(data, CapacityFor(size));
  });
}

absl::StatusOr<void*> BufferPool::Take(size_t capacity) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto spare = spares_.find(capacity); spare != spares_.end()) {
      spare_bytes_ -= capacity;
      return spares_.extract(spare).mapped();
    }
  }
  KeepAtMost(SpareLimit());
  return source_.allocate(capacity);
}

void BufferPool::Return(void* data, size_t capacity) {
  {
    const std::lock_guard lock(mutex_);
    spares_.emplace(capacity, data);
    spare_bytes_ += capacity;
  }
  KeepAtMost(SpareLimit());
}

void BufferPool::KeepAtMost(size_t bytes) {
  std::unique_lock lock(mutex_);
  while (spare_bytes_ > bytes) {
    const auto largest = spares_.extract(std::prev(spares_.end()));
    spare_bytes_ -= largest.key();
    lock.unlock();
    source_.free(largest.mapped(), largest.key());
    lock.lock();
  }
}

// Spares never take the device past its limit.
size_t BufferPool::SpareLimit() const {
  return std::min(kMaxSpareBytes, budget_.limit() - budget_.used());
}

std::string FormatBytes(size_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, kUnits[unit]);
}

}  // namespace tensord
