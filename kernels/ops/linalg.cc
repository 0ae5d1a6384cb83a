// Decompositions of matrices, their diagonals and norms, and products of vectors.
#include <array>
#include <cmath>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/matrices.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using Formula = Lowered (*)(const OpCall& call, const Value& x);

// Takes care of the operand's shape and dtype, and rounds real results once to a half type.
template <Formula kFormula, bool kSquare = false>
Lowered Decomposing(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(kSquare ? CheckSquare(x) : CheckRankAtLeast(x, 2));
  ASSIGN_OR_RETURN(Values results, kFormula(call, Decomposable(x)));
  for (Value& result : results) {
    if (IsHalf(x.dtype) && result.dtype == DType::kFloat32) result = Cast(result, x.dtype);
  }
  return results;
}

Lowered Cholesky(const OpCall& call, const Value& x) {
  const bool upper = call.Get<bool>("upper");
  ASSIGN_OR_RETURN(const Value l, CholeskyOf(upper ? Transposed(x) : x));
  return upper ? Transposed(l) : l;
}

Lowered LuOp(const OpCall& call, const Value& x) {
  ASSIGN_OR_RETURN(const Lu lu, LuOf(x));
  const int64_t k = std::min(RowsOf(x), ColumnsOf(x));
  const Value l = Slice(lu.triangles, x.rank() - 1, 0, k);
  const Value u = Slice(lu.triangles, x.rank() - 2, 0, k);
  return Values{
      lu.rows,
      Where(Less(Diagonals(call.emit, l.shape()), 0), l, Identity(call.emit, {l.dtype, l.shape()})),
      Where(Less(Diagonals(call.emit, u.shape()), 0), 0, u)};
}

Lowered Qr(const OpCall& call, const Value& x) {
  const auto& mode = call.Get<std::string>("mode");
  if (mode == "reduced") return QrOf(x, Vectors::kReduced);
  if (mode == "complete") return QrOf(x, Vectors::kFull);
  if (mode == "r") return QrOf(x, Vectors::kNone);
  return Error(Reason::kValue, R"(mode must be "reduced", "complete" or "r", not {})", Quote(mode));
}

template <auto kOf, Vectors kVectors>
Lowered Eigen(const OpCall& /*call*/, const Value& x) {
  return kOf(x, kVectors);
}

Lowered SvdOp(const OpCall& call, const Value& x) {
  const bool full = call.Get<bool>("full_matrices");
  ASSIGN_OR_RETURN(const Svd svd, SvdOf(x, full ? Vectors::kFull : Vectors::kReduced));
  return Values{svd.u, svd.Unscaled(), svd.vh};
}

Lowered Svdvals(const OpCall& /*call*/, const Value& x) {
  ASSIGN_OR_RETURN(const Svd svd, SvdOf(x, Vectors::kNone));
  return svd.Unscaled();
}

// But for Frobenius's, each is a norm of a vector: the singular values, or sums of rows or columns.
Lowered MatrixNorm(const OpCall& call, const Value& x) {
  const auto* order = call.Find<double>("ord");
  const bool nuclear = call.Get<bool>("nuclear");
  if (nuclear && order != nullptr) return Error(Reason::kValue, "takes either ord or nuclear");
  Value norm;
  if (!nuclear && order == nullptr) {
    norm = NormOver(x, LastAxes(x.rank(), 2), 2);
  } else {
    const double kind = nuclear ? 2 : std::abs(*order);
    Value sizes;
    if (kind == 2) {
      ASSIGN_OR_RETURN(const Values values, Svdvals(call, x));
      sizes = values[0];
    } else if (kind == 1 || std::isinf(kind)) {
      const int64_t summed = x.rank() - (kind == 1 ? 2 : 1);
      Axes axes(x.rank());
      axes[summed] = true;
      sizes = Reshape(NormOver(x, axes, 1), Batched(x, {kind == 1 ? ColumnsOf(x) : RowsOf(x)}));
    } else {
      return Error(Reason::kValue, "ord must be 1, 2 or inf, or the negative of one, not {}",
                   *order);
    }
    if (!nuclear && *order < 0 && sizes.shape().back() == 0) {
      return Error(Reason::kValue, "has no value over no elements, and the shape is {}",
                   ToString(x.shape()));
    }
    norm = NormOver(sizes, LastAxes(sizes.rank(), 1), nuclear ? 1 : *order * INFINITY);
  }
  const Shape shape = call.Get<bool>("keepdims") ? Batched(x, {1, 1}) : Batched(x);
  return Reshape(Cast(norm, PartOf(x.dtype)), shape);
}

Lowered Diagonal(const OpCall& call) {
  RETURN_IF_ERROR(CheckRankAtLeast(call.operands[0], 2));
  return DiagonalOf(call.operands[0], call.Get<int64_t>("offset"));
}

Lowered Trace(const OpCall& call) {
  ASSIGN_OR_RETURN(const Values diagonal, Diagonal(call));
  Attributes attributes = {{"axis", int64_t{-1}}};
  if (const auto* dtype = call.Find<DType>("dtype")) attributes.emplace("dtype", *dtype);
  return ResultOf("sum", diagonal, std::move(attributes));
}

Lowered Outer(const OpCall& call) {
  const Value& a = call.operands[0];
  const Value& b = call.operands[1];
  if (a.rank() != 1 || b.rank() != 1) {
    return Error(Reason::kShape, "expected two vectors, not shapes {} and {}", ToString(a.shape()),
                 ToString(b.shape()));
  }
  return ResultOf("multiply", std::array{Reshape(a, {a.count(), 1}), b});
}

Lowered Cross(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(call.operands));
  std::vector<Value> vectors;
  for (const Value& x : call.operands) {
    ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
    if (x.shape()[axis] != 3) {
      return Error(Reason::kShape, "axis {} of shape {} must have 3 elements", axis,
                   ToString(x.shape()));
    }
    vectors.push_back(MoveAxis(Widen(Cast(x, dtype)), axis, x.rank() - 1));
  }
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(vectors));
  const int64_t last = std::ssize(shape) - 1;
  const auto term = [&](int64_t i, int64_t j) {
    return Slice(BroadcastTo(vectors[0], shape), last, i, 1) *
           Slice(BroadcastTo(vectors[1], shape), last, j, 1);
  };
  const std::array parts = {term(1, 2) - term(2, 1), term(2, 0) - term(0, 2),
                            term(0, 1) - term(1, 0)};
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(last + 1));
  return MoveAxis(Concat(parts, last, dtype), last, axis);
}

}  // namespace

std::vector<Op> LinalgOps() {
  using Spec = AttributeSpec;
  constexpr Domain kAny = Domain::kAny;
  constexpr bool kSquare = true;
  const Spec offset = Spec::Defaulted("offset", 0);
  return {
      {"cholesky",
       "The lower triangular l of x = l @ conj(l).mT, from the lower triangle of x. With upper, "
       "conj(l).mT from the upper one.",
       {"x"},
       {Spec::Defaulted("upper", false)},
       Decomposing<Cholesky, kSquare>},
      {"lu",
       "x[rows] = l @ u, with partial pivoting. The diagonal of l is ones.",
       {"x"},
       {},
       Decomposing<LuOp>,
       kAny,
       {"rows", "l", "u"}},
      {"qr",
       R"(x = q @ r, for orthonormal columns q and an upper triangle r. mode is "reduced", "complete" for a square q, or "r" for one with no columns.)",
       {"x"},
       {Spec::Defaulted("mode", "reduced")},
       Decomposing<Qr>,
       kAny,
       {"q", "r"}},
      {"eigh",
       "The ascending eigenvalues of a Hermitian matrix, from its lower triangle, and a column "
       "that is an eigenvector for each.",
       {"x"},
       {},
       Decomposing<Eigen<EighOf, Vectors::kFull>, kSquare>,
       kAny,
       {"eigenvalues", "eigenvectors"}},
      {"eigvalsh",
       "The eigenvalues of eigh.",
       {"x"},
       {},
       Decomposing<Eigen<EighOf, Vectors::kNone>, kSquare>},
      {"eig",
       "The complex eigenvalues of a square matrix, and a column that is an eigenvector for each.",
       {"x"},
       {},
       Decomposing<Eigen<EigOf, Vectors::kFull>, kSquare>,
       kAny,
       {"eigenvalues", "eigenvectors"}},
      {"eigvals",
       "The eigenvalues of eig.",
       {"x"},
       {},
       Decomposing<Eigen<EigOf, Vectors::kNone>, kSquare>},
      {"svd",
       "x = u @ diag(s) @ vh, with descending s. With full_matrices, u and vh are square.",
       {"x"},
       {Spec::Defaulted("full_matrices", true)},
       Decomposing<SvdOp>,
       kAny,
       {"u", "s", "vh"}},
      {"svdvals", "The singular values of svd.", {"x"}, {}, Decomposing<Svdvals>},
      {"matrix_norm",
       "The Frobenius norm of each matrix, its nuclear norm, or the one of ord 1, 2, inf, -1, -2 "
       "or -inf.",
       {"x"},
       {Spec::Defaulted("keepdims", false), Spec::Optional("ord", AttributeType::kFloat),
        Spec::Defaulted("nuclear", false)},
       Decomposing<MatrixNorm>},
      {"diagonal",
       "The diagonal of each matrix, or the one that is offset columns to its right.",
       {"x"},
       {offset},
       Diagonal},
      {"trace",
       "The sum of diagonal; integers give 64 bits.",
       {"x"},
       {offset, Spec::Optional("dtype", AttributeType::kDType)},
       Trace},
      {"outer", "The matrix of x1[i] * x2[j], for two vectors.", {"x1", "x2"}, {}, Outer},
      {"cross",
       "The cross product along an axis of 3 elements; the others broadcast.",
       {"x1", "x2"},
       {Spec::Defaulted("axis", -1)},
       Cross,
       Domain::kNumeric},
  };
}

}  // namespace tensord
