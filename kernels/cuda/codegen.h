// Turns a kernel into source and arguments.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/core/device.h"

namespace tensord::cuda {

inline constexpr const char* kKernelName = "tensord_kernel";

// All that a launch takes but its addresses.
struct Code {
  // Where an argument begins with an address, or holds an input that is on the host.
  struct Blank {
    enum class Takes : uint8_t { kInputAddress, kInputValue, kOutputAddress, kStatusAddress };

    Takes takes;
    // Of the input or the output.
    int index;
    // In `arguments`.
    size_t at;
    // What is added to the address, or the size of the value.
    int64_t bytes;
  };

  // Depends on opcodes, dtypes, ranks and kinds of access. Sizes and scalars are arguments, and no
  // text from a request is ever in it.
  std::string source;
  int64_t blocks = 0;
  // The most steps that one thread may take in turn, where no memory bounds them.
  int64_t longest_loop = 0;
  // The bytes of all parameters, and where each starts.
  std::string arguments;
  std::vector<size_t> starts;
  std::vector<Blank> blanks;

  // `arguments` with its blanks filled in.
  std::string ArgumentsFor(const Addresses& addresses) const;
};

Code Generate(const Kernel& kernel);

}  // namespace tensord::cuda
