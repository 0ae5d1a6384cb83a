// Products of matrices and of vectors.
#include "kernels/ops/product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

absl::StatusOr<Factors> FactorsOf(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType common, call.CommonDType(call.operands));
  const DType dtype = call.DTypeOr(common);
  const auto prepared = [&](const Value& x) {
    const bool widens = call.Find<DType>("dtype") != nullptr && Promote(x.dtype, dtype) == dtype;
    return widens ? x : Cast(x, dtype);
  };
  return Factors{prepared(call.operands[0]), prepared(call.operands[1]), dtype};
}

// One fused pass, which is all that a product with a vector needs. The axis keeps an extent of 1.
Value SumOfProducts(const Factors& x, const Shape& shape, int64_t axis, bool conjugate = false) {
  const Value a = Cast(BroadcastTo(x.a, shape), Widened(x.dtype));
  const Value b = Cast(BroadcastTo(x.b, shape), Widened(x.dtype));
  Axes axes(shape.size());
  axes[axis] = true;
  return Cast(ReduceOver(Opcode::kAdd, (conjugate ? Conjugate(a) : a) * b, axes), x.dtype);
}

// Matrices with the same batch axes.
struct Matrices : Factors {
  int64_t last() const { return a.rank() - 1; }
  int64_t m() const { return a.shape()[last() - 1]; }
  int64_t k() const { return a.shape()[last()]; }
  int64_t n() const { return b.shape()[last()]; }

  // The batch axes, and these after them.
  Shape Batched(std::initializer_list<int64_t> extents) const {
    Shape shape(a.shape().begin(), a.shape().end() - 2);
    shape.insert(shape.end(), extents);
    return shape;
  }
};

// For m, n or k of at most 1. It sums in the direction in which the matrix lies in memory.
Value ThinProduct(const Matrices& x) {
  const int64_t last = x.last();
  const Value b = MoveAxis(x.b, last, last - 1);
  const bool along_rows = std::abs((x.n() == 1 ? x.a : b).layout.strides[last]) == 1;
  const auto spread = [&](const Value& factor, int64_t m, int64_t n) {
    const Value cube = Reshape(factor, x.Batched({m, n, x.k()}));
    return along_rows ? cube : MoveAxis(cube, last + 1, last - 1);
  };
  const Shape shape =
      along_rows ? x.Batched({x.m(), x.n(), x.k()}) : x.Batched({x.k(), x.m(), x.n()});
  const Value sums = SumOfProducts({spread(x.a, x.m(), 1), spread(b, 1, x.n()), x.dtype}, shape,
                                   along_rows ? last + 1 : last - 1);
  return Reshape(sums, x.Batched({x.m(), x.n()}));
}

// BLAS takes matrices whose rows, or whose columns, are contiguous and do not overlap.
Value ReadableByBlas(const Value& x) {
  const auto lies_along = [&](int64_t axis, int64_t other) {
    return x.layout.strides[axis] == 1 && x.layout.strides[other] >= x.shape()[axis];
  };
  const int64_t last = x.rank() - 1;
  return lies_along(last, last - 1) || lies_along(last - 1, last) ? x : RowMajor(x);
}

Value PlainProduct(const Matrices& x) {
  if (x.k() <= 1) return ThinProduct(x);
  // Many matrices times the same one are one tall matrix times it, even if each is a single row.
  const std::optional<Layout> tall = x.a.layout.Reshaped({x.a.count() / x.k(), x.k()});
  const bool one_b = std::all_of(x.b.layout.strides.begin(), x.b.layout.strides.end() - 2,
                                 [](int64_t stride) { return stride == 0; });
  const int64_t rows = one_b && tall ? tall->shape[0] : x.m();
  if (std::min(rows, x.n()) <= 1) return ThinProduct(x);
  std::array operands = {x.a, x.b};
  if (one_b && tall) {
    operands = {ReadableByBlas(x.a.ViewedAs(*tall)),
                ReadableByBlas(x.b.ViewedAs(x.b.layout.Permuted({x.last() - 1, x.last()})))};
  }
  return x.a.emit->Run(Matmul{x.dtype}, {x.dtype, x.Batched({x.m(), x.n()})}, operands);
}

// A small result of a long sum would keep few threads busy, so stretches of k become a batch.
Value SplitProduct(const Matrices& x) {
  const int64_t last = x.last();
  const int64_t stretch = std::max<int64_t>(x.k() / 256, 4096);
  const int64_t count = x.k() / stretch;
  const int64_t done = count * stretch;
  const Value a = Reshape(Slice(x.a, last, 0, done), x.Batched({x.m(), count, stretch}));
  const Value b = Reshape(Slice(x.b, last - 1, 0, done), x.Batched({count, stretch, x.n()}));
  const DType wide = Widened(x.dtype);
  Axes axes(last + 2);
  axes[last - 1] = true;
  const Value parts = PlainProduct({{MoveAxis(a, last, last - 1), b, wide}});
  const Value rest = PlainProduct(
      {{Slice(x.a, last, done, x.k() - done), Slice(x.b, last - 1, done, x.k() - done), wide}});
  return Cast(Reshape(ReduceOver(Opcode::kAdd, parts, axes), rest.shape()) + rest, x.dtype);
}

absl::Status CheckExtents(const Factors& x, int64_t axis_a, int64_t axis_b) {
  if (x.a.shape()[axis_a] == x.b.shape()[axis_b]) return absl::OkStatus();
  return Error(Reason::kShape, "axis {} of shape {} and axis {} of shape {} differ in extent",
               axis_a, ToString(x.a.shape()), axis_b, ToString(x.b.shape()));
}

Lowered MatmulOp(const OpCall& call) {
  ASSIGN_OR_RETURN(Factors x, FactorsOf(call));
  RETURN_IF_ERROR(CheckRankAtLeast(x.a, 1));
  RETURN_IF_ERROR(CheckRankAtLeast(x.b, 1));
  RETURN_IF_ERROR(CheckExtents(x, x.a.rank() - 1, std::max<int64_t>(x.b.rank() - 2, 0)));
  const bool row = x.a.rank() == 1;
  const bool column = x.b.rank() == 1;
  if (row) x.a = Reshape(x.a, {1, x.a.count()});
  if (column) x.b = Reshape(x.b, {x.b.count(), 1});
  ASSIGN_OR_RETURN(const Value product, Product(std::move(x)));
  Shape shape = product.shape();
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  return Reshape(product, shape);
}

Lowered Vecdot(const OpCall& call) {
  ASSIGN_OR_RETURN(const Factors x, FactorsOf(call));
  const int64_t axis = call.Get<int64_t>("axis");
  ASSIGN_OR_RETURN(const int64_t axis_a, CheckAxis(axis, x.a.rank()));
  ASSIGN_OR_RETURN(const int64_t axis_b, CheckAxis(axis, x.b.rank()));
  RETURN_IF_ERROR(CheckExtents(x, axis_a, axis_b));
  // Counted from the front, the axis may be at two places once the shapes are aligned.
  const bool aligned = x.a.rank() - axis_a == x.b.rank() - axis_b;
  const Value a = aligned ? x.a : MoveAxis(x.a, axis_a, x.a.rank() - 1);
  const Value b = aligned ? x.b : MoveAxis(x.b, axis_b, x.b.rank() - 1);
  ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(a.shape(), b.shape()));
  const int64_t summed = std::ssize(shape) - (aligned ? x.a.rank() - axis_a : 1);
  const Value sums = SumOfProducts({a, b, x.dtype}, shape, summed, /*conjugate=*/true);
  shape.erase(shape.begin() + summed);
  return Reshape(sums, shape);
}

absl::StatusOr<std::array<Ints, 2>> ContractedAxes(const OpCall& call, const Factors& x) {
  const auto* count = call.Find<int64_t>("axes");
  const Ints* first = call.Find<Ints>("axes1");
  const Ints* second = call.Find<Ints>("axes2");
  if (first != nullptr || second != nullptr) {
    if (count != nullptr || first == nullptr || second == nullptr ||
        first->size() != second->size()) {
      return Error(Reason::kValue, "takes either axes, or axes1 and axes2 of the same length");
    }
    ASSIGN_OR_RETURN(Ints of_a, CheckAxes(*first, x.a.rank()));
    ASSIGN_OR_RETURN(Ints of_b, CheckAxes(*second, x.b.rank()));
    return std::array{std::move(of_a), std::move(of_b)};
  }
  const int64_t n = count != nullptr ? *count : 2;
  if (n < 0 || n > std::min(x.a.rank(), x.b.rank())) {
    return Error(Reason::kValue, "cannot sum over {} axes of shapes {} and {}", n,
                 ToString(x.a.shape()), ToString(x.b.shape()));
  }
  std::array axes = {Ints(n), Ints(n)};
  std::iota(axes[0].begin(), axes[0].end(), x.a.rank() - n);
  std::iota(axes[1].begin(), axes[1].end(), 0);
  return axes;
}

Lowered Tensordot(const OpCall& call) {
  ASSIGN_OR_RETURN(Factors x, FactorsOf(call));
  ASSIGN_OR_RETURN(const auto axes, ContractedAxes(call, x));
  for (size_t i = 0; i < axes[0].size(); ++i)
    RETURN_IF_ERROR(CheckExtents(x, axes[0][i], axes[1][i]));
  Shape shape;
  // The axes that stay as rows, and the summed ones as columns.
  const auto as_matrix = [&](const Value& factor, const Ints& summed) {
    Ints order;
    for (int64_t axis = 0; axis < factor.rank(); ++axis) {
      if (std::ranges::count(summed, axis) == 0) order.push_back(axis);
    }
    const Shape rows = factor.layout.Permuted(order).shape;
    shape.insert(shape.end(), rows.begin(), rows.end());
    order.insert(order.end(), summed.begin(), summed.end());
    return Reshape(factor.ViewedAs(factor.layout.Permuted(order)),
                   {ElementCount(rows), ElementCount(factor.layout.Permuted(summed).shape)});
  };
  x.a = as_matrix(x.a, axes[0]);
  x.b = MoveAxis(as_matrix(x.b, axes[1]), 1, 0);
  RETURN_IF_ERROR(CheckShape(shape));
  ASSIGN_OR_RETURN(const Value product, Product(std::move(x)));
  return Reshape(product, shape);
}

}  // namespace

absl::StatusOr<Value> Product(Factors factors) {
  Matrices x{std::move(factors)};
  const Shape a = x.a.shape();
  const Shape b = x.b.shape();
  ASSIGN_OR_RETURN(Shape shape,
                   BroadcastShapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2}));
  const int64_t m = a.end()[-2];
  const int64_t k = a.back();
  const int64_t n = b.back();
  const auto batched = [&](const Value& factor) {
    Shape whole = shape;
    whole.insert(whole.end(), factor.shape().end() - 2, factor.shape().end());
    return BroadcastTo(std::min({m, n, k}) > 1 ? ReadableByBlas(factor) : factor, whole);
  };
  Shape result = shape;
  result.insert(result.end(), {m, n});
  RETURN_IF_ERROR(CheckShape(result));
  if (ElementCount(result) == 0 || k == 0) return Filled(*x.a.emit, {x.dtype, result}, 0);
  if (ElementCount(result) > kMaxElements / k) {
    return Error(Reason::kShape, "the product of {} and {} takes more than 2^58 multiplications",
                 ToString(a), ToString(b));
  }
  x.a = batched(x.a);
  x.b = batched(x.b);
  const bool split = std::min(m, n) > 1 && ElementCount(result) <= 1 << 16 && k >= 1 << 14;
  return split ? SplitProduct(x) : PlainProduct(x);
}

std::vector<Op> ProductOps() {
  using Spec = AttributeSpec;
  const Spec dtype = Spec::Optional("dtype", AttributeType::kDType);
  return {
      {"matmul",
       "The matrix product over the last two axes; the others broadcast.",
       {"x1", "x2"},
       {dtype},
       MatmulOp},
      {"vecdot",
       "sum(conj(x1) * x2) along an axis; the others broadcast.",
       {"x1", "x2"},
       {Spec::Defaulted("axis", -1), dtype},
       Vecdot},
      {"tensordot",
       "Sums of products over the last `axes` (2) of x1 and the first of x2, or over axes1 and "
       "axes2.",
       {"x1", "x2"},
       {Spec::Optional("axes", AttributeType::kInt), Spec::Optional("axes1", AttributeType::kInts),
        Spec::Optional("axes2", AttributeType::kInts), dtype},
       Tensordot},
  };
}

}  // namespace tensord
