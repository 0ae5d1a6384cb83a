// Runs a map program block by block. A block's registers stay in the L1 cache, so a fused program
// reads and writes memory once, and needs no compiler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/container/inlined_vector.h>

#include "kernels/core/buffer.h"
#include "kernels/core/map_program.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

class Interpreter {
 public:
  // `program` outlives the interpreter.
  Interpreter(const MapProgram& program, const VectorKernels& kernels);

  // Computes the elements from `begin` up to `end`. Threads may run different ranges at once.
  void Run(std::span<const Buffer* const> inputs, Buffer& output, int64_t begin, int64_t end) const;

 private:
  // A short program is set up without malloc.
  template <class T>
  using Few = absl::InlinedVector<T, 8>;

  // Operands are places: first one per input, then temporaries, and last the output.
  struct Call {
    VectorKernel kernel;
    int out;
    int a;
    int b;
  };

  void Translate(const VectorKernels& kernels);
  void ShareTemporaries();

  const MapProgram& program_;
  Few<Call> calls_;
  int place_count_ = 0;
};

}  // namespace tensord::cpu
