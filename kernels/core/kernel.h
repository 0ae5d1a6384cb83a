// The primitives: all that a device has to compute.
#pragma once

#include <variant>
#include <vector>

#include "kernels/core/map_program.h"
#include "kernels/core/tiles.h"

namespace tensord {

// Most primitives take their elements from a map program, so that what comes before them is fused.
// "Operands" below are what they read besides. Results are row-major unless said otherwise.

// Writes the elements in order.
struct Map {
  bool operator==(const Map&) const = default;
};

// Writes each element to a place of its own, and leaves the rest of the output alone. The places
// are the first operand, which is positions, plus the second if there is one: int64 offsets, of
// which a negative one skips its element.
struct Scatter {
  bool operator==(const Scatter&) const = default;
};

// Combines each chunk to one element, in an order that follows from the span and the dtype alone.
// Floats are multiplied only with their neighbours: every other one of 100, 0.01, ... would
// overflow.
struct Reduce {
  Span span;
  // kAdd, kMultiply, kMaximum or kMinimum.
  Opcode combine;
  bool operator==(const Reduce&) const = default;
};

// Running totals along the span. With several chunks, the operand holds the running total at the
// end of each, in the type Running<T>.
struct Scan {
  Span span;
  // kAdd, kMultiply or, for int64, kMaximum.
  Opcode combine;
  // For one row of int64 zeros and ones: writes, in place of the totals, where each one is.
  bool lists_ones = false;
  bool operator==(const Scan&) const = default;
};

// The first `keep` records of each chunk, sorted stably by `Precedes`.
// Records come from the opcode Join, or are real numbers of 32 or 64 bits, of which all are kept.
// The span's `inner` is 1.
struct Sort {
  Span span;
  int64_t keep;
  bool operator==(const Sort&) const = default;
};

// The same for chunks of any length whose halves are sorted. The records are its operand.
struct Merge {
  Span span;
  int64_t keep;
  bool operator==(const Merge&) const = default;
};

// Multiplies operands of shapes [batch..., m, k] and [batch..., k, n]. Their layouts are not
// collapsed: each matrix is row-major or column-major, with gaps or without, and m, n and k are all
// above 1. Elements are cast to the result's dtype as they are read.
struct Matmul {
  DType dtype;
  bool operator==(const Matmul&) const = default;
};

using Primitive = std::variant<Map, Scatter, Reduce, Scan, Sort, Merge, Matmul>;

inline bool TakesAProgram(const Primitive& primitive) {
  return !std::holds_alternative<Merge>(primitive) && !std::holds_alternative<Matmul>(primitive);
}

struct Stage {
  Primitive primitive;
  MapProgram program;
  std::vector<MapInput> operands;
};

// One pass over memory. The last stage writes the output.
//
// Only a kernel that works row by row, such as a softmax, has several stages. They are maps and
// reductions, and the reductions share a span whose chunks are its rows. A stage gives a value for
// each element or one for each row. A later one reads those in order, or a row's value for each
// element of that row, so they need never leave the cache.
struct Kernel {
  std::vector<Stage> stages;

  // Makes `input` row-major.
  static Kernel Copying(DType dtype, const Layout& input) {
    return {{{Map{}, {{{dtype, input.Collapsed()}}, {}, ElementCount(input.shape)}, {}}}};
  }

  // Null unless a stage reduces.
  const Reduce* reduction() const {
    for (const Stage& stage : stages) {
      if (const auto* reduce = std::get_if<Reduce>(&stage.primitive)) return reduce;
    }
    return nullptr;
  }
};

// The longest row that a reduction takes as one chunk.
inline constexpr int64_t kLongestRow = 1 << 16;

}  // namespace tensord
