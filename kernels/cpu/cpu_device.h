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
  size_t memory_limit = size_t{1} << 30;
};

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Options& options);

}  // namespace tensord::cpu
