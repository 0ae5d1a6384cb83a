#include "kernels/core/memory.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr size_t kMaxSpareBytes = size_t{2} << 30;

constexpr size_t kAlignment = 64;

size_t RoundUp(size_t size, size_t step) { return std::max((size + step - 1) / step * step, step); }

// Sizes fall into eight classes per doubling, and those of a class share blocks.
size_t StepAt(size_t size) { return std::max(std::bit_floor(size) / 8, kAlignment); }
size_t ClassOf(size_t size) { return RoundUp(size, StepAt(size)); }

struct UnlimitedAccount final : Account {
  absl::Status Charge(int /*memory*/, size_t /*bytes*/) override { return absl::OkStatus(); }
  void Refund(int /*memory*/, size_t /*bytes*/) override {}
};

}  // namespace

AccountPtr Account::Unlimited() { return std::make_shared<UnlimitedAccount>(); }

absl::StatusOr<BufferPtr> BufferPool::Allocate(size_t size, const AccountPtr& account) {
  RETURN_IF_ERROR(account->Charge(kHostMemory, size));
  const size_t capacity = source_.resize ? RoundUp(size, kAlignment) : ClassOf(size);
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
  Lock lock(mutex_);
  auto spare = spares_.lower_bound(capacity);
  const auto fits = [&] { return ClassOf(spare->first) == ClassOf(capacity); };
  if ((spare == spares_.end() || !fits()) && spare != spares_.begin()) --spare;
  if (spare == spares_.end() || !fits()) {
    lock.unlock();
    KeepAtMost(SpareLimit());
    return source_.allocate(capacity);
  }
  const auto [size, data] = *spare;
  spares_.erase(spare);
  spare_bytes_ -= size;
  lock.unlock();
  return size == capacity ? data : source_.resize(data, size, capacity);
}

void BufferPool::Return(void* data, size_t capacity) {
  {
    const Lock lock(mutex_);
    spares_.emplace(capacity, data);
    spare_bytes_ += capacity;
  }
  KeepAtMost(SpareLimit());
}

void BufferPool::KeepAtMost(size_t bytes) {
  const Lock lock(mutex_);
  while (spare_bytes_ > bytes) {
    const auto largest = spares_.extract(std::prev(spares_.end()));
    spare_bytes_ -= largest.key();
    const Unlock unlock(mutex_);
    source_.free(largest.mapped(), largest.key());
  }
}

size_t BufferPool::SpareLimit() const {
  return std::min({kMaxSpareBytes, limit_ / 4, idle_bytes()});
}

std::string FormatBytes(size_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, kUnits[unit]);
}

}  // namespace tensord
