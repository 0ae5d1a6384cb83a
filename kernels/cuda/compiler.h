// Compiles generated source with NVRTC, which needs no driver and no GPU.
#pragma once

#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/cuda/api.h"

namespace tensord::cuda {

struct Header {
  const char* name;
  const char* text;
};

// The headers that kernels may include, embedded by the build.
std::span<const Header> DeviceHeaders();

// Returns a cubin for sm_`architecture`, such as 90. Takes about 0.1 s.
absl::StatusOr<std::string> Compile(const Nvrtc& nvrtc, const std::string& source,
                                    int architecture);

// Everything but the source that shapes Compile's result: NVRTC, its options and the headers.
std::string Fingerprint(const Nvrtc& nvrtc, int architecture);

}  // namespace tensord::cuda
