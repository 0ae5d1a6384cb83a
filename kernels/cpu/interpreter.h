// Runs a map program block by block. A block's registers stay in the L1 cache, so a fused program
// reads and writes memory once, and needs no compiler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "kernels/core/map_program.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/routine.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

class Interpreter {
 public:
  // Where each of the kernel's buffers starts.
  using Buffers = std::span<const std::byte* const>;

  // `program` outlives the interpreter. If it `streams`, it writes past the cache, and each result
  // starts at a cache line.
  Interpreter(const MapProgram& program, const VectorKernels& kernels, bool streams = false);

  // What only a kernel of several stages has.
  struct Band {
    // For each earlier stage, its results from the first that this range needs.
    Buffers stages;
    // In place of looking ahead in this range's own inputs and result.
    Lookahead& lookahead;
  };

  // Computes `total` elements from `begin` on. Threads may run different ranges at once.
  void Run(Buffers buffers, int64_t begin, int64_t total, std::byte* result,
           const Band* band = nullptr) const;

  // The same elements: where they lie already, if they do, and else in `room`.
  const std::byte* Elements(Buffers buffers, int64_t begin, int64_t count, std::byte* room,
                            const Band* band = nullptr) const;

  // Where an input's offsets count from, and the position there of the range's first element.
  static std::pair<const std::byte*, int64_t> Locate(const MapInput& input, Buffers buffers,
                                                     const Band* band, int64_t begin);

 private:
  // All of a short program, which would take less time than setting up the walk from block to
  // block.
  void RunAsOneBlock(Buffers buffers, std::byte* result) const;
  int64_t BlockFor(int64_t fetched_per_element) const;

  const MapProgram& program_;
  const VectorKernels& kernels_;
  bool streams_;
  Routine routine_;
  // Of a register's elements, and at least that of a widened half.
  int64_t widest_;
  int64_t result_size_;
  // The bytes of an element in those inputs that are not broadcast.
  int64_t fetched_ = 0;
  // Whether the elements are too many for the cache. Fetching those that it has only costs time.
  bool is_far_;
};

}  // namespace tensord::cpu
