// Stacks of matrices, which are a value's last two axes, and their decompositions.
//
// A decomposition takes the dtype that it computes in, and fails the run on a matrix that is not
// finite. Its operand is always laid out in the same way, so no bit depends on how it came.
#pragma once

#include <string_view>

#include "kernels/ops/op.h"
#include "kernels/ops/statistics.h"

namespace tensord {

// In the dtype that a decomposition computes in.
Value Decomposable(const Value& x);

absl::Status CheckSquare(const Value& x);
// For the shape of an operand or a result of a decomposition or a solve.
absl::Status CheckMatrixLimits(const Shape& shape);

inline int64_t RowsOf(const Value& x) { return x.shape().end()[-2]; }
inline int64_t ColumnsOf(const Value& x) { return x.shape().back(); }
// The axes before the matrices', and these after them.
Shape Batched(const Value& x, std::initializer_list<int64_t> extents = {});
// The last `count` of `rank`.
Axes LastAxes(int64_t rank, int64_t count);

Value Transposed(const Value& x);
Value Adjoint(const Value& x);
Value DiagonalOf(const Value& x, int64_t offset = 0);
// Each element's column less its row.
Value Diagonals(Emitter& emit, const Shape& shape);
Value Identity(Emitter& emit, const TensorType& type);

// The result of another op, for a formula.
absl::StatusOr<Value> ResultOf(std::string_view op, std::span<const Value> operands,
                               Attributes attributes = {});

// Fails the run unless `holds` is true throughout. Its first axes are `batch`, and the error says
// which of those matrices `is_wrong`.
void RequireOfEach(const Shape& batch, const Value& holds, std::string_view is_wrong);
void RequireFinite(const Value& x);

// The lower triangle l of x = l @ adjoint(l), from that of x.
absl::StatusOr<Value> CholeskyOf(const Value& x);

struct Lu {
  // u on the diagonal and above, and below it l, whose diagonal is ones.
  Value triangles;
  // x[rows] = l @ u
  Value rows;
  // Whether that permutation is odd.
  Value is_odd;
};
absl::StatusOr<Lu> LuOf(const Value& x);

using Vectors = Factor::Vectors;

// q, which has a column for each vector, and r.
Lowered QrOf(const Value& x, Vectors vectors);

// The eigenvalues, and the eigenvectors unless there are none. EighOf reads the lower triangle.
Lowered EighOf(const Value& x, Vectors vectors);
Lowered EigOf(const Value& x, Vectors vectors);

// Of each matrix times its `scale`, a power of two that keeps the values in range.
struct Svd {
  // Both have the shape [batch..., *].
  Value scale;
  Value scaled_values;
  Value u;
  Value vh;

  Value Unscaled() const;
};
absl::StatusOr<Svd> SvdOf(const Value& x, Vectors vectors);

// Solves a @ x = b, where the batch axes of `a` broadcast to those of `b`. Each matrix of `a` has
// no gaps, and either its rows or its columns are in order.
Value Substituted(const Value& a, const Substitute& how, const Value& b);

}  // namespace tensord
