// The device that runs on the host's processor.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"

namespace tensord::cpu {

struct Options {
  int threads = 1;
  // How many streams may compute at once.
  int streams = 1;
  // Empty for the best that the processor has.
  std::string instruction_set;
};

// `host_memory` outlives the device.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Options& options,
                                                   MemoryBudget& host_memory);

}  // namespace tensord::cpu
