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

struct UnlimitedAccount final : Account {
  absl::Status Charge(int /*memory*/, size_t /*bytes*/) override { return absl::OkStatus(); }
  void Refund(int /*memory*/, size_t /*bytes*/) override {}
};

}  // namespace

AccountPtr Account::Unlimited() { return std::make_shared<UnlimitedAccount>(); }

absl::StatusOr<BufferPtr> BufferPool::Allocate(size_t size, const AccountPtr& account) {
  RETURN_IF_ERROR(account->Charge(kHostMemory, size));
  const size_t capacity = CapacityFor(size);
  lent_bytes_ += capacity;
  const absl::StatusOr<void*> block = Take(capacity);
  if (!block.ok()) {
    lent_bytes_ -= capacity;
    account->Refund(kHostMemory, size);
    return block.status();
  }
  return std::make_shared<Buffer>(*block, size, Buffer::Place::kHost,
                                  [this, data = *block, size, capacity, account] {
                                    lent_bytes_ -= capacity;
                                    Return(data, capacity);
                                    account->Refund(kHostMemory, size);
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

size_t BufferPool::SpareLimit() const {
  return std::min({kMaxSpareBytes, limit_ / 4, limit_ - std::min(limit_, lent_bytes_.load())});
}

std::string FormatBytes(size_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, kUnits[unit]);
}

}  // namespace tensord
