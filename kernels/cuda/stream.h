// A request's work on a GPU, queued on a CUDA stream of its own.
#pragma once

#include <memory>
#include <stop_token>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/cuda/context.h"

namespace tensord::cuda {

// Results come to the host in buffers from `pinned`.
absl::StatusOr<std::unique_ptr<Stream>> OpenStream(Context& context, MemoryBudget& memory,
                                                   BufferPool& pinned, std::stop_token stop);

}  // namespace tensord::cuda
