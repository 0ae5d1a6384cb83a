// Turns a kernel into source and arguments.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/core/device.h"

namespace tensord::cuda {

inline constexpr const char* kKernelName = "tensord_kernel";

// All that its launches take but their addresses.
struct Code {
  // Where the arguments hold an address, an input that is on the host, or the launch's number.
  struct Blank {
    enum class Takes : uint8_t {
      kInputAddress,
      kInputValue,
      kOutputAddress,
      kStatusAddress,
      kWorkspaceAddress,
      kLaunchNumber
    };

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
  // Of each launch in turn. Only a sort by radix has several.
  std::vector<int64_t> blocks;
  size_t workspace_bytes = 0;
  // The most steps that one thread may take in turn, where no memory bounds them.
  int64_t longest_loop = 0;
  // The bytes of all parameters, and where each starts.
  std::string arguments;
  std::vector<size_t> starts;
  std::vector<Blank> blanks;

  // `arguments` with its blanks filled in.
  std::string ArgumentsFor(const Addresses& addresses, int launch) const;
};

// What the generated kernels can do. It is the same for every GPU, and so are the results.
Abilities AbilitiesOfAGpu();

Code Generate(const Kernel& kernel);

}  // namespace tensord::cuda
