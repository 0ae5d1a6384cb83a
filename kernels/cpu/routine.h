// A map program as calls to vector kernels and chains, each of which does a block of elements.
#pragma once

#include <array>

#include <absl/container/inlined_vector.h>

#include "kernels/core/map_program.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

// A short program is set up without malloc.
template <class T>
using SmallVector = absl::InlinedVector<T, 8>;

// Operands are places: first one per input, then temporaries, and last the output.
struct Routine {
  // A kernel, a chain or else a gather.
  struct Invocation {
    VectorKernel kernel;
    int out;
    std::array<int, 3> in;
    Chain chain = nullptr;
    int first_link = 0;
  };

  // If it `should_stream`, a chain at its end writes the output past the cache.
  Routine(const MapProgram& program, const VectorKernels& kernels, bool should_stream);

  SmallVector<Invocation> invocations;
  SmallVector<Link> links;
  // Unless it is 0, no block crosses a multiple of this, so each lies within a row of every input.
  int64_t row;
  // The inputs that are then the same throughout a block, and of which one element is read.
  SmallVector<int> scalars;
  int place_count = 0;
  bool streams = false;
};

}  // namespace tensord::cpu
