// Linear systems, inverses and determinants from LU, and least squares from singular values.
#include <array>
#include <cfloat>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/matrices.h"

namespace tensord {
namespace {

using enum Opcode;

absl::StatusOr<Value> Times(const Value& a, const Value& b) {
  return ResultOf("matmul", std::array{a, b});
}

// a @ x = b, for the first two operands.
struct System {
  static absl::StatusOr<System> Of(const OpCall& call) {
    const Value& a = call.operands[0];
    const Value& given = call.operands[1];
    RETURN_IF_ERROR(CheckRankAtLeast(a, 2));
    RETURN_IF_ERROR(CheckRankAtLeast(given, 1));
    const bool is_vector = given.rank() == 1;
    const Value b = is_vector ? Reshape(given, {given.count(), 1}) : given;
    if (RowsOf(a) != RowsOf(b)) {
      return Error(Reason::kShape, "shapes {} and {} differ in their count of rows",
                   ToString(a.shape()), ToString(given.shape()));
    }
    ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(Batched(a), Batched(b)));
    shape.insert(shape.end(), {RowsOf(b), ColumnsOf(b)});
    RETURN_IF_ERROR(CheckMatrixLimits(shape));
    RETURN_IF_ERROR(CheckMatrixLimits(Batched(BroadcastTo(b, shape), {RowsOf(a), ColumnsOf(a)})));
    const DType dtype = Promote(FloatFor(a.dtype), FloatFor(b.dtype));
    return System{Cast(a, Widened(dtype)), BroadcastTo(Cast(b, Widened(dtype)), shape), dtype,
                  is_vector};
  }

  // For what has a last axis for the columns of b.
  Value AsGiven(const Value& x) const {
    const Value rounded = Cast(x, IsComplex(x.dtype) ? dtype : PartOf(dtype));
    return is_vector ? Reshape(rounded, {x.shape().begin(), x.shape().end() - 1}) : rounded;
  }

  Value a;
  // With the batch axes of both.
  Value b;
  DType dtype;
  bool is_vector;
};

void RequireRegular(const Value& triangle) {
  RequireOfEach(Batched(triangle), NotEqual(DiagonalOf(triangle), 0), "is singular");
}

absl::StatusOr<Value> Solution(const Value& a, const Value& b) {
  ASSIGN_OR_RETURN(const Lu lu, LuOf(a));
  RequireRegular(lu.triangles);
  if (b.count() == 0) return b;
  const Value permuted = TakeAlong(b, Reshape(lu.rows, Batched(a, {RowsOf(a), 1})), b.rank() - 2);
  const Value halfway = Substituted(lu.triangles, {.lower = true, .unit_diagonal = true}, permuted);
  return Substituted(lu.triangles, {.lower = false}, halfway);
}

absl::StatusOr<Value> Inverse(const Value& x) {
  const Value identity = Identity(*x.emit, {x.dtype, {RowsOf(x), RowsOf(x)}});
  return Solution(x, BroadcastTo(identity, x.shape()));
}

Lowered Solve(const OpCall& call) {
  RETURN_IF_ERROR(CheckSquare(call.operands[0]));
  ASSIGN_OR_RETURN(const System system, System::Of(call));
  ASSIGN_OR_RETURN(const Value x, Solution(system.a, system.b));
  return system.AsGiven(x);
}

Lowered SolveTriangular(const OpCall& call) {
  RETURN_IF_ERROR(CheckSquare(call.operands[0]));
  ASSIGN_OR_RETURN(const System system, System::Of(call));
  const Substitute how{call.Get<bool>("lower"), call.Get<bool>("unit_diagonal")};
  const Value a = RowMajor(system.a);
  const Value diagonal = Diagonals(call.emit, a.shape());
  const int64_t nearest = how.unit_diagonal ? 1 : 0;
  RequireFinite(
      Where(how.lower ? LessEqual(diagonal, -nearest) : LessEqual(nearest, diagonal), a, 0));
  if (!how.unit_diagonal) RequireRegular(a);
  return system.AsGiven(Substituted(a, how, system.b));
}

Lowered Inv(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckSquare(x));
  ASSIGN_OR_RETURN(const Value inverse, Inverse(Decomposable(x)));
  return Cast(inverse, FloatFor(x.dtype));
}

// The product along the last axis, with the permutation's sign. A zero has no sign.
Value SignedProduct(const Lu& lu, const Value& factors, DType dtype) {
  const Value product =
      Reshape(ProductOver(factors, LastAxes(factors.rank(), 1)), lu.is_odd.shape());
  return Cast(Where(lu.is_odd, -product, product) + 0, dtype);
}

absl::StatusOr<Lu> LuOfSquare(const Value& x) {
  RETURN_IF_ERROR(CheckSquare(x));
  return LuOf(Decomposable(x));
}

Lowered Det(const OpCall& call) {
  ASSIGN_OR_RETURN(const Lu lu, LuOfSquare(call.operands[0]));
  return SignedProduct(lu, DiagonalOf(lu.triangles), FloatFor(call.operands[0].dtype));
}

Lowered Slogdet(const OpCall& call) {
  ASSIGN_OR_RETURN(const Lu lu, LuOfSquare(call.operands[0]));
  const DType dtype = FloatFor(call.operands[0].dtype);
  const Value pivots = InDouble(DiagonalOf(lu.triangles));
  const Value sum = ReduceOver(kAdd, Apply(kLog, Apply(kAbs, pivots)), LastAxes(pivots.rank(), 1));
  return Values{SignedProduct(lu, Apply(kSign, pivots), dtype),
                Cast(Reshape(sum, lu.is_odd.shape()), PartOf(dtype))};
}

// By squaring. Half types are rounded only at the end.
Lowered MatrixPower(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckSquare(x));
  const int64_t n = call.Get<int64_t>("n");
  if (n == 0) return Identity(call.emit, {x.dtype, x.shape()});
  ASSIGN_OR_RETURN(Value square, n < 0 ? Inverse(Decomposable(x)) : RowMajor(Widen(x)));
  Value power;
  for (uint64_t left = n < 0 ? -static_cast<uint64_t>(n) : n; left > 0; left /= 2) {
    if (left % 2 == 1) {
      ASSIGN_OR_RETURN(power, power.given() ? Times(power, square) : square);
    }
    if (left > 1) {
      ASSIGN_OR_RETURN(square, Times(square, square));
    }
  }
  return Cast(power, n < 0 ? FloatFor(x.dtype) : x.dtype);
}

// A decomposition, and which of its singular values count as more than 0.
struct Truncated {
  // Either tolerance may be left out. They broadcast to the batch axes.
  static absl::StatusOr<Truncated> Of(const Value& x, Vectors vectors, const Value& rtol,
                                      const Value& atol = {}) {
    ASSIGN_OR_RETURN(Svd svd, SvdOf(x, vectors));
    const Value& values = svd.scaled_values;
    const auto for_each = [&](const char* name, const Value& given) -> absl::StatusOr<Value> {
      if (IsComplex(given.dtype)) {
        return Error(Reason::kDType, "{} must be real, not {}", name, NameOf(given.dtype));
      }
      RETURN_IF_ERROR(InContext(name, CheckBroadcast(given.shape(), Batched(x))));
      return Reshape(Cast(BroadcastTo(given, Batched(x)), values.dtype), Batched(x, {1}));
    };
    const double epsilon = values.dtype == DType::kFloat32 ? FLT_EPSILON : DBL_EPSILON;
    const auto longer = static_cast<double>(std::max(RowsOf(x), ColumnsOf(x)));
    Value relative = FilledLike(svd.scale, atol.given() ? 0 : longer * epsilon);
    if (rtol.given()) {
      ASSIGN_OR_RETURN(relative, for_each("rtol", rtol));
    }
    const int64_t last = values.rank() - 1;
    Value cutoff = relative * Slice(values, last, 0, std::min<int64_t>(values.shape()[last], 1));
    if (atol.given()) {
      ASSIGN_OR_RETURN(const Value absolute, for_each("atol", atol));
      cutoff = Maximum(cutoff, absolute * svd.scale);
    }
    Value counts = Less(Maximum(cutoff, 0), values);
    return Truncated{std::move(svd), std::move(counts)};
  }

  Value Rank() const {
    const Value count = ReduceOver(kAdd, Cast(counts, DType::kInt64), LastAxes(counts.rank(), 1));
    return Reshape(count, {count.shape().begin(), count.shape().end() - 1});
  }

  // pinv(x) @ b, from adjoint(u) @ b.
  absl::StatusOr<Value> Solution(const Value& projected) const {
    Shape column = counts.shape();
    column.push_back(1);
    const Value divisors = Reshape(svd.scaled_values, column);
    const Value scale = Reshape(svd.scale, Batched(svd.u, {1, 1}));
    return Times(Adjoint(svd.vh), PartByPart(projected, [&](const Value& part) {
                   return Where(Reshape(counts, column), part / divisors * scale, 0);
                 }));
  }

  Svd svd;
  Value counts;
};

Lowered Pinv(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckRankAtLeast(x, 2));
  ASSIGN_OR_RETURN(const auto parts,
                   Truncated::Of(Decomposable(x), Vectors::kReduced, call.operands[1]));
  ASSIGN_OR_RETURN(const Value inverse, parts.Solution(Adjoint(parts.svd.u)));
  return Cast(inverse, FloatFor(x.dtype));
}

Lowered MatrixRank(const OpCall& call) {
  RETURN_IF_ERROR(CheckRankAtLeast(call.operands[0], 2));
  ASSIGN_OR_RETURN(const auto parts, Truncated::Of(Decomposable(call.operands[0]), Vectors::kNone,
                                                   call.operands[1], call.operands[2]));
  return parts.Rank();
}

// In double, as in NumPy. With many rows, float32's tolerance would drop values that matter.
Lowered Lstsq(const OpCall& call) {
  ASSIGN_OR_RETURN(const System system, System::Of(call));
  const Value a = RowMajor(InDouble(system.a));
  const Value b = RowMajor(InDouble(system.b));
  ASSIGN_OR_RETURN(const auto parts, Truncated::Of(a, Vectors::kReduced, call.operands[2]));
  ASSIGN_OR_RETURN(const Value projected, Times(Adjoint(parts.svd.u), b));
  ASSIGN_OR_RETURN(const Value x, parts.Solution(projected));
  ASSIGN_OR_RETURN(const Value fitted, Times(a, x));
  Axes rows(b.rank());
  rows[b.rank() - 2] = true;
  const Value errors = Apply(kAbs, b - fitted);
  const Value residuals =
      Reshape(ReduceOver(kAdd, errors * errors, rows), Batched(b, {ColumnsOf(b)}));
  return Values{system.AsGiven(x), system.AsGiven(residuals), parts.Rank(),
                Cast(parts.svd.Unscaled(), PartOf(system.dtype))};
}

}  // namespace

std::vector<Op> SolvingOps() {
  using Spec = AttributeSpec;
  constexpr Domain kAny = Domain::kAny;
  return {
      {"solve",
       "The x of x1 @ x = x2, for square matrices x1. x2 is one vector, or matrices.",
       {"x1", "x2"},
       {},
       Solve},
      {"solve_triangular",
       "The same as solve, from only the upper or the lower triangle of x1.",
       {"x1", "x2"},
       {Spec::Defaulted("lower", false), Spec::Defaulted("unit_diagonal", false)},
       SolveTriangular},
      {"inv", "The inverse of each matrix.", {"x"}, {}, Inv},
      {"det", "The determinant of each matrix.", {"x"}, {}, Det},
      {"slogdet",
       "The sign of det, and the logarithm of its size.",
       {"x"},
       {},
       Slogdet,
       kAny,
       {"sign", "logabsdet"}},
      {"matrix_power",
       "Each matrix to the power n, or its inverse to the power -n.",
       {"x"},
       {Spec::Required("n", AttributeType::kInt)},
       MatrixPower},
      {"pinv",
       "The pseudo-inverse. Singular values of up to rtol times the largest count as 0.",
       {"x", "rtol?"},
       {},
       Pinv},
      {"matrix_rank",
       "How many singular values are above rtol times the largest, and above atol.",
       {"x", "rtol?", "atol?"},
       {},
       MatrixRank},
      {"lstsq",
       "pinv(x1, rtol) @ x2, the sums of its squared errors, and the rank and singular values of "
       "x1.",
       {"x1", "x2", "rtol?"},
       {},
       Lstsq,
       kAny,
       {"solution", "residuals", "rank", "s"}},
  };
}

}  // namespace tensord
