// Reductions, scans, sorts and searches of any size, built from primitives that work on chunks. How
// the work is cut follows from shapes alone, so neither threads nor fusion change a result.
#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "kernels/ops/emitter.h"

namespace tensord {

// A flag for each axis of some shape.
using Axes = std::vector<bool>;

// Combines over `axes`, which keep an extent of 1. `x` is of no half type. Over no elements a sum
// is 0 and a product 1; the caller rules that out for the others.
Value ReduceOver(Opcode combine, const Value& x, const Axes& axes);
// The sum where `mask`, which has the result's shape, is true, and else 0. It costs next to nothing
// while the mask is false everywhere.
Value MaskedSumOver(const Value& mask, const Value& x, const Axes& axes);
// Floats are multiplied in double, which the result may stay in. Nothing overflows or underflows on
// the way.
Value ProductOver(const Value& x, const Axes& axes);

// Combines each `chunk` elements along an axis. There are at least that many, and no axis after it.
Value ReduceChunksAlong(Opcode combine, const Value& x, int64_t axis, int64_t chunk);

// The lowest index of the kMaximum or kMinimum along an axis, which keeps an extent of 1.
Value FirstExtreme(Opcode combine, const Value& x, int64_t axis);

// How many elements that combines into each result.
int64_t CountOver(const Shape& shape, const Axes& axes);

// Running totals, for int64, float32, float64 and the complex types. A product is as ProductOver's.
Value ScanAlong(Opcode combine, const Value& x, int64_t axis);

// How many of a mask of one axis are true: up to the end of each chunk, and in all.
struct TrueCounts {
  Value so_far;
  Value total;
};
TrueCounts CountTrue(const Value& mask);
// Where they are, once their total is known.
Value ListTrue(const Value& mask, const Value& so_far, int64_t total);

// Fails the run unless every element of `integers` is within the requirement's range. Returns
// whether that is settled before any kernel runs. If not, those that follow may still meet the bad
// ones.
absl::StatusOr<bool> RequireAll(const Value& integers, const Requirement& requirement);

// Along the last axis, the indices of the `keep` smallest keys, in order and with ties in theirs.
// Keys come from the opcode OrderKey.
Value OrderOf(const Value& keys, int64_t keep);

// Sorts real numbers stably along the last axis. Without indices to move, it is faster.
Value SortRows(const Value& x);

// For each element of `x`, how many of `sorted` come before it or, with `after_equals`, not after
// it. The dtype of `x` is real, and holds those. If `sorted` is a matrix, each of its rows is
// searched for that row of `x`.
Value Search(const Value& sorted, const Value& x, bool after_equals);

}  // namespace tensord
