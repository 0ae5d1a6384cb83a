// The devices that run on NVIDIA GPUs.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"

namespace tensord::cuda {

// One device per GPU, each holding at most `memory_limit`, or an error that says why there is none.
// Pinned memory counts against `host_memory`, which outlives them.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t memory_limit,
                                                                 MemoryBudget& host_memory);

}  // namespace tensord::cuda
