// A request's work on a GPU, queued on a CUDA stream of its own.
#pragma once

#include <memory>
#include <stop_token>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/cuda/context.h"

namespace tensord::cuda {

// For any GPU, since it compiles nothing.
std::unique_ptr<const Executable> Prepare(Kernel kernel);

// `memory` is the GPU's number in `account`.
absl::StatusOr<std::unique_ptr<Stream>> OpenStream(Context& context, int memory,
                                                   std::stop_token stop, AccountPtr account);

}  // namespace tensord::cuda
