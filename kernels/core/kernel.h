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
struct Reduce {
  Span span;
  // kAdd, kMultiply, kMaximum or kMinimum.
  Opcode combine;
  // Whether the elements are where(mask, ..., 0) for a mask that is the same throughout each chunk,
  // and seldom true. A device need not compute the other chunks.
  bool masked = false;
  bool operator==(const Reduce&) const = default;
};

// Running totals along the span. Within a chunk, a sum never moves against the sign of a term. With
// several chunks, the first operand holds the row's total at the end of each and, for a sum of
// floats, the second holds each one's own. Both are in the type Running::Total.
struct Scan {
  enum class Writes : uint8_t {
    kAll,
    // Of several chunks: each one's own total, with the bits that kAll would reach.
    kChunkTotals,
    // For one row of int64 zeros and ones: where each one is.
    kPlacesOfOnes,
  };

  Span span;
  // kAdd; for int64, float64 and complex128 also kMultiply; and for int64, kMaximum.
  Opcode combine;
  Writes writes = Writes::kAll;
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

  // Null unless it is a masked reduction whose program does the masking.
  const MapInput* mask() const {
    const auto* reduce = std::get_if<Reduce>(&primitive);
    if (reduce == nullptr || !reduce->masked || program.instructions.empty()) return nullptr;
    return &program.inputs[program.instructions.back().operands[0]];
  }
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
