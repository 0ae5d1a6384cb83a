// The devices that run on NVIDIA GPUs.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"

namespace tensord::cuda {

// One device per GPU, each holding at most `memory_limit`, or an error that says why there is none.
// Spare pinned memory stays within `host_limit`.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t memory_limit,
                                                                 size_t host_limit);

}  // namespace tensord::cuda
