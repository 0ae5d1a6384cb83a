// The primitives: all that a device has to compute. Each says here what the planner needs to know
// of it, and nothing elsewhere has a default for one that is new.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <variant>

#include "kernels/core/map_program.h"
#include "kernels/core/tiles.h"

namespace tensord {

// What a primitive reads.
enum class Reads {
  // Its elements come from a map program, so that what comes before it is fused. Any operands
  // besides are in memory.
  kProgram,
  // Operands in memory, with collapsed layouts.
  kOperands,
  // Operands in memory, whose layouts keep their axes.
  kMatrices,
};

// What it writes. Results are row-major.
enum class Writes {
  // Each element of a result after it has read the same element of its inputs, so one of those may
  // give its memory.
  kInOrder,
  // Results in memory of their own.
  kApart,
  // Some elements of a result that starts as another tensor, its base.
  kIntoBase,
};

// Whether it can fail once it has been loaded. One that can never follows a write to a replaced
// input.
enum class Fails {
  kNever,
  // On its data. It has a status: a word that starts as 0, which it sets to tell the cause. The run
  // may go on after that, so its results must still be safe to use.
  kWithStatus,
  // A device may leave it to a library, which allocates memory of its own.
  kInALibrary,
};

struct Traits {
  constexpr Traits(std::string_view name, Reads reads, Writes writes, Fails fails)
      : name(name), reads(reads), writes(writes), fails(fails) {}

  std::string_view name;
  Reads reads;
  Writes writes;
  Fails fails;
};

// Each primitive has `kTraits`, and `Work`: about how many operations on one element it takes,
// besides those of its program.
using MapInputs = std::span<const MapInput>;

// Writes the elements in order.
struct Map {
  static constexpr Traits kTraits{"map", Reads::kProgram, Writes::kInOrder, Fails::kNever};
  static double Work(MapInputs /*operands*/) { return 0; }

  bool operator==(const Map&) const = default;
};

// Writes each element to a place of its own, and leaves the rest of the result alone. The places
// are the first operand, which is positions, plus the second if there is one: int64 offsets, of
// which a negative one skips its element.
struct Scatter {
  static constexpr Traits kTraits{"scatter", Reads::kProgram, Writes::kIntoBase, Fails::kNever};
  static double Work(MapInputs /*operands*/) { return 0; }

  bool operator==(const Scatter&) const = default;
};

// Copies several parts to places of their own, and leaves the rest of the result alone. The
// operands are pairs: a part, which has the result's dtype, and the positions of its places.
struct Concatenate {
  static constexpr Traits kTraits{"concatenate", Reads::kOperands, Writes::kIntoBase,
                                  Fails::kNever};
  static double Work(MapInputs operands) {
    double work = 0;
    for (const MapInput& x : operands) work += static_cast<double>(ElementCount(x.layout.shape));
    return work / 2;
  }

  // Bounds on the parts, and on each one's axes, that keep a kernel's arguments within CUDA's
  // limit.
  static constexpr size_t kMaxParts = 128;
  static constexpr size_t kMaxAxes = 3;

  bool operator==(const Concatenate&) const = default;
};

// Combines rows of elements with rows of its base, which may repeat. Its operands, positions and
// int64 offsets that are not negative, have an element for each row, which starts at their sum.
// Those of one place are combined one by one in their order, so a sum has the same bits on every
// device. The dtype is no half type.
struct Accumulate {
  static constexpr Traits kTraits{"accumulate", Reads::kProgram, Writes::kIntoBase, Fails::kNever};
  static double Work(MapInputs operands) {
    return 4 * static_cast<double>(ElementCount(operands[0].layout.shape));
  }

  // kAdd, kMultiply, kMaximum or kMinimum.
  Opcode combine;
  // The elements, as one chunk. Rows of different `outer` never meet.
  Span span;
  // Whether equal offsets are neighbours along the span.
  bool grouped = false;
  bool operator==(const Accumulate&) const = default;
};

// Has no result. Its elements have 64 bits and count as unsigned. If any is above `limit`, the
// status is the largest.
struct Check {
  static constexpr Traits kTraits{"check", Reads::kProgram, Writes::kApart, Fails::kWithStatus};
  static double Work(MapInputs /*operands*/) { return 0; }

  uint64_t limit;
  bool operator==(const Check&) const = default;
};

// Combines each chunk to one element, in an order that follows from the span and the dtype alone.
struct Reduce {
  static constexpr Traits kTraits{"reduce", Reads::kProgram, Writes::kApart, Fails::kNever};
  static double Work(MapInputs /*operands*/) { return 0; }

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
  static constexpr Traits kTraits{"scan", Reads::kProgram, Writes::kApart, Fails::kNever};
  static double Work(MapInputs /*operands*/) { return 0; }

  enum class Gives : uint8_t {
    kAll,
    // Of several chunks: each one's own total, with the bits that kAll would reach.
    kChunkTotals,
    // For one row of bools: where each true one is, as int64.
    kPlacesOfOnes,
  };

  Span span;
  // As for Reduce. The elements are int64, or floats that are not half types. Of the floats, only
  // float64 and complex128 are multiplied.
  Opcode combine;
  Gives gives = Gives::kAll;
  bool operator==(const Scan&) const = default;
};

inline constexpr double kWorkPerSortedRecord = 32;

// The first `keep` records of each chunk, sorted stably by `Precedes`.
// Records come from the opcode Join, or are real numbers of 32 or 64 bits, of which all are kept.
// The span's `inner` is 1.
struct Sort {
  static constexpr Traits kTraits{"sort", Reads::kProgram, Writes::kApart, Fails::kNever};
  double Work(MapInputs /*operands*/) const {
    return kWorkPerSortedRecord * static_cast<double>(span.outer * span.length);
  }

  Span span;
  int64_t keep;
  // Promises that the records come from Join, with low halves that ascend along the span.
  bool indexed = false;
  bool operator==(const Sort&) const = default;
};

// The same for chunks of any length whose halves are sorted. The records are its operand.
struct Merge {
  static constexpr Traits kTraits{"merge", Reads::kOperands, Writes::kApart, Fails::kNever};
  double Work(MapInputs /*operands*/) const {
    return kWorkPerSortedRecord * static_cast<double>(span.outer * span.Kept(keep));
  }

  Span span;
  int64_t keep;
  bool operator==(const Merge&) const = default;
};

// Multiplies operands of shapes [batch..., m, k] and [batch..., k, n]. Each matrix is row-major or
// column-major, with gaps or without, and m, n and k are all above 1. Elements are cast to the
// result's dtype as they are read.
struct Matmul {
  static constexpr Traits kTraits{"matmul", Reads::kMatrices, Writes::kApart, Fails::kInALibrary};
  static double Work(MapInputs operands) {
    return static_cast<double>(ElementCount(operands[0].layout.shape)) *
           static_cast<double>(operands[1].layout.shape.back());
  }

  DType dtype;
  bool operator==(const Matmul&) const = default;
};

// Decomposes each matrix of an operand of shape [batch, m, n]. Its dtype is float32, float64 or
// complex. As in LAPACK, the matrices of the operand and of the results are column-major with no
// gaps. Below, k is the smaller of m and n.
//
//   kCholesky  u in the upper triangle, from that triangle. The rest is undefined.
//   kLu        l and u in one matrix; the m int64 rows in their new order; and whether that is odd.
//   kQr        A matrix with r in its upper triangle; and q.
//   kEigh      From the lower triangle, the ascending values; and the vectors.
//   kEig       The values; and the vectors. For a real matrix both are real, and packed as by geev.
//   kSvd       The descending values; u; and vh. m is at least n.
//
// The last three iterate, and take only finite elements that are far from overflow. The status is
// the batch less the index of the first matrix that is not positive definite or has not converged.
struct Factor {
  static constexpr Traits kTraits{"factor", Reads::kMatrices, Writes::kApart, Fails::kWithStatus};
  double Work(MapInputs operands) const {
    const Shape& shape = operands[0].layout.shape;
    return static_cast<double>(ElementCount(shape)) *
           (static_cast<double>(std::min(shape[1], shape[2])) + 64) *
           (into >= Into::kEigh ? 16 : 1);
  }

  enum class Into : uint8_t { kCholesky, kLu, kQr, kEigh, kEig, kSvd };
  // How many columns of Q, eigenvectors or singular vectors are wanted: none, k, or all.
  enum class Vectors : uint8_t { kNone, kReduced, kFull };

  Into into;
  Vectors vectors = Vectors::kNone;
  bool operator==(const Factor&) const = default;
};

// Solves a @ x = b for operands of shapes [batch, n, n] and [batch, n, k], whose dtype is one of
// Factor's. It reads only one triangle of `a`, whose matrices are row-major or column-major with
// no gaps. `b` is row-major.
struct Substitute {
  static constexpr Traits kTraits{"substitute", Reads::kMatrices, Writes::kApart,
                                  Fails::kInALibrary};
  static double Work(MapInputs operands) {
    return static_cast<double>(ElementCount(operands[0].layout.shape)) *
           static_cast<double>(operands[1].layout.shape.back());
  }

  bool lower;
  bool unit_diagonal = false;
  bool operator==(const Substitute&) const = default;
};

// The discrete Fourier transform, not scaled, along the middle axis of a row-major operand of shape
// [outer, *, inner]. Its dtype is one of Factor's. For a real signal `inner` is 1, and the terms of
// its spectrum that must be real count as real.
struct Fourier {
  static constexpr Traits kTraits{"fourier", Reads::kMatrices, Writes::kApart, Fails::kInALibrary};
  static double Work(MapInputs operands) {
    return 64 * static_cast<double>(ElementCount(operands[0].layout.shape));
  }

  // A real signal's spectrum has only its first length / 2 + 1 terms.
  enum class Signal : uint8_t { kComplex, kReal };

  Signal signal;
  // Of the signal, and at least 2.
  int64_t length;
  // Whether it goes from the spectrum to the signal.
  bool inverse;
  bool operator==(const Fourier&) const = default;
};

// Slides kernels of shape [groups, filters, channels, 3 extents] over images of shape [batch,
// groups, channels, 3 extents], and gives [batch, groups, filters, 3 extents]. Each result is the
// sum of its window's products. Beyond its edges, an image is 0. The kernels are row-major.
struct Convolve {
  static constexpr Traits kTraits{"convolve", Reads::kMatrices, Writes::kApart, Fails::kInALibrary};
  double Work(MapInputs operands) const {
    return static_cast<double>(ElementCount(operands[1].layout.shape)) *
           static_cast<double>(operands[0].layout.shape[0] * extents[0] * extents[1] * extents[2]);
  }

  using Triple = std::array<int64_t, 3>;

  // Of the operands and the result: no half type, and no integer of fewer than 32 bits.
  DType dtype;
  // Of the result.
  Triple extents;
  Triple strides;
  Triple dilations;
  // How far the first window starts before the image. It may be negative.
  Triple padding;
  bool operator==(const Convolve&) const = default;
};

// softmax(scale * q @ transpose(k) + bias) @ v, a block of scores at a time. The operands have the
// shapes [batch..., queries, d], [batch..., keys, d], [batch..., keys, e] and, if there is a bias,
// [batch..., queries, keys]. A bias of bools hides the keys where it is false, and a query that
// sees no key gives zeros. The first three have one real float dtype, which is widened for the
// result.
struct Attend {
  static constexpr Traits kTraits{"attend", Reads::kMatrices, Writes::kApart, Fails::kInALibrary};
  static double Work(MapInputs operands) {
    return static_cast<double>(ElementCount(operands[1].layout.shape) +
                               ElementCount(operands[2].layout.shape)) *
           static_cast<double>(operands[0].layout.shape.end()[-2]);
  }

  double scale;
  // Whether query i sees only the keys up to i.
  bool causal = false;
  bool operator==(const Attend&) const = default;
};

using Primitive = std::variant<Map, Scatter, Concatenate, Accumulate, Check, Reduce, Scan, Sort,
                               Merge, Matmul, Factor, Substitute, Fourier, Convolve, Attend>;

// What an op's lowering needs to know of its device.
struct Abilities {
  // The longest chunk that a Sort may have, but for one by radix.
  int64_t sorted_at_once;
  // Whether any Accumulate may be one that is not grouped. Otherwise only sums, maxima and minima
  // of integers of 32 and 64 bits may.
  bool accumulates_in_order = false;
  // Whether a Sort may take whole rows of any length, if it keeps all their records. It then makes
  // a pass for each byte of the keys.
  bool sorts_by_radix = false;
  // How many rows keep it busy. With fewer, a reduction cuts long rows into chunks.
  int64_t rows_at_once = 16;
};

inline const Traits& TraitsOf(const Primitive& primitive) {
  return *std::visit([]<class T>(const T&) { return &T::kTraits; }, primitive);
}

// The longest row that a reduction takes as one chunk.
inline constexpr int64_t kLongestRow = 1 << 16;

}  // namespace tensord
