// Turns a kernel into source and arguments.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/core/buffer.h"
#include "kernels/core/kernel.h"

namespace tensord::cuda {

inline constexpr const char* kKernelName = "tensord_kernel";

struct Launch {
  // Depends on opcodes, dtypes, ranks and kinds of access. Sizes and scalars are arguments, and no
  // text from a request is ever in it.
  std::string source;
  // The bytes of each parameter.
  std::vector<std::string> arguments;
  int64_t blocks = 0;
};

// The buffers are those of Stream::Run.
Launch Generate(const Kernel& kernel, std::span<const Buffer* const> inputs, const Buffer& output);

}  // namespace tensord::cuda
