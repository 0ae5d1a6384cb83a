// The devices that run on NVIDIA GPUs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"

namespace tensord::cuda {

struct Options {
  // The most that compile one GPU's kernels at once.
  size_t threads = 1;
  // Where compiled kernels are kept for later processes. It is made only if a GPU can be used.
  std::string cache_folder;
  // Told of each GPU that cannot be used, and if that folder cannot.
  std::function<void(std::string name, std::string cause)> on_left_out = [](auto...) {};
  std::function<void(std::string cause)> on_no_cache = [](auto...) {};
};

// One device for each GPU that can be used, holding at most `memory_limit`, or an error that says
// why there is none. Spare pinned memory stays within `host_limit`.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t memory_limit,
                                                                 size_t host_limit,
                                                                 const Options& options = {});

}  // namespace tensord::cuda
