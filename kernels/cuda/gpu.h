// What a GPU is, and whether tensord can use it.
#pragma once

#include <cstddef>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/cuda/api.h"

namespace tensord::cuda {

struct Gpu {
  CUdevice handle = 0;
  std::string model;
  // What its kernels are compiled for: 90 for sm_90.
  int architecture = 0;
  size_t memory = 0;
};

// Fails, with the cause, for a GPU on which every call would. Takes none of its memory.
absl::StatusOr<Gpu> Inspect(const Driver& driver, const Nvrtc& nvrtc, int ordinal);

}  // namespace tensord::cuda
