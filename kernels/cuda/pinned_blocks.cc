#include "kernels/cuda/pinned_blocks.h"

#include <utility>

namespace tensord::cuda {

PinnedBlocks::PinnedBlocks(size_t floor, BufferPool::Source driver)
    : floor_(floor), driver_(std::move(driver)) {}

PinnedBlocks::~PinnedBlocks() { KeepAtMost(0); }

absl::StatusOr<void*> PinnedBlocks::Take(size_t size) {
  if (const Lock lock(mutex_); auto block = returned_.extract(size)) {
    returned_bytes_ -= size;
    return block.mapped();
  }
  FreeSurplus();  // The budget counts it as gone already.
  return driver_.allocate(size);
}

bool PinnedBlocks::Return(void* data, size_t size) {
  const Lock lock(mutex_);
  returned_.emplace(size, data);
  returned_bytes_ += size;
  return returned_bytes_ > floor_;
}

void PinnedBlocks::KeepAtMost(size_t bytes) {
  const Lock freeing(freeing_);
  const Lock lock(mutex_);
  while (returned_bytes_ > bytes) {
    const auto [size, data] = *returned_.rbegin();
    returned_.erase(std::prev(returned_.end()));
    returned_bytes_ -= size;
    const Unlock unlock(mutex_);
    driver_.free(data, size);
  }
}

}  // namespace tensord::cuda
