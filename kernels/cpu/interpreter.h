// Runs a map program block by block. A block's registers stay in the L1 cache, so a fused program
// reads and writes memory once, and needs no compiler.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/container/inlined_vector.h>

#include "kernels/core/map_program.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

class Interpreter {
 public:
  // Where each of the kernel's buffers starts.
  using Buffers = std::span<const std::byte* const>;

  // `program` outlives the interpreter.
  Interpreter(const MapProgram& program, const VectorKernels& kernels);

  // Computes `total` elements from `begin` on. Threads may run different ranges at once.
  // `stages` holds, for each earlier stage, its results from the first that this range needs.
  void Run(Buffers buffers, int64_t begin, int64_t total, std::byte* result,
           Buffers stages = {}) const;

  // The same elements: where they lie already, if they do, and else in `room`.
  const std::byte* Elements(Buffers buffers, int64_t begin, int64_t count, std::byte* room,
                            Buffers stages = {}) const;

 private:
  // A short program is set up without malloc.
  template <class T>
  using Few = absl::InlinedVector<T, 8>;

  // Operands are places: first one per input, then temporaries, and last the output.
  struct Call {
    VectorKernel kernel;  // Null for a gather.
    int out;
    std::array<int, 3> in;
  };

  void Translate(const VectorKernels& kernels);
  void ShareTemporaries();

  const MapProgram& program_;
  Few<Call> calls_;
  int place_count_ = 0;
};

}  // namespace tensord::cpu
