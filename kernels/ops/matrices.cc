// Factor works as LAPACK does. Each matrix of its operand is column-major with no gaps, and so is
// each one of its results, which are therefore declared as their transposes.
#include "kernels/ops/matrices.h"

#include <algorithm>
#include <array>
#include <string>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"

namespace tensord {
namespace {

using enum Opcode;
using Into = Factor::Into;

// A status counts the matrices from the end, so that the largest is the first that has failed.
Diagnosis Naming(Shape batch, std::string_view is_wrong) {
  return [batch = std::move(batch), is_wrong](uint64_t status) {
    if (batch.empty()) return Error(Reason::kMatrix, "the matrix {}", is_wrong);
    Shape index(batch.size());
    int64_t position = ElementCount(batch) - static_cast<int64_t>(status);
    for (size_t axis = batch.size(); axis-- > 0; position /= batch[axis]) {
      index[axis] = position % batch[axis];
    }
    return Error(Reason::kMatrix, "matrix {} of the batch {}", ToString(index), is_wrong);
  };
}

// A GPU's library could not read a single element that has stayed on the host.
Value OnTheDevice(const Value& x) { return x.count() == 1 ? x.emit->Copy(x) : x; }

Value AsThreeAxes(const Value& x) {
  return Reshape(x, {ElementCount(Batched(x)), RowsOf(x), ColumnsOf(x)});
}

// `types` are those for one matrix. For an empty one, vectors are the identity's and the rest is 0.
Lowered Factored(const Factor& factor, const Value& x, std::vector<TensorType> types) {
  const Shape batch = Batched(x);
  RETURN_IF_ERROR(CheckMatrixLimits(x.shape()));
  for (TensorType& type : types) {
    std::ranges::reverse(type.shape);
    type.shape.insert(type.shape.begin(), batch.begin(), batch.end());
    RETURN_IF_ERROR(type.shape.size() == x.shape().size() ? CheckMatrixLimits(type.shape)
                                                          : CheckShape(type.shape));
  }
  Values results;
  if (x.count() == 0) {
    for (const TensorType& type : types) {
      const bool is_matrix = type.shape.size() == x.shape().size();
      results.push_back(is_matrix ? Identity(*x.emit, type) : Filled(*x.emit, type, 0));
    }
  } else {
    const Value operand = Transposed(AsThreeAxes(OnTheDevice(RowMajor(Transposed(x)))));
    Diagnosis diagnosis;
    if (factor.into == Into::kCholesky) diagnosis = Naming(batch, "is not positive definite");
    if (factor.into >= Into::kEigh)
      diagnosis = Naming(batch, "makes an iteration fail to converge");
    std::ranges::move(x.emit->RunForAll(factor, types, {&operand, 1}, std::move(diagnosis)),
                      std::back_inserter(results));
  }
  for (Value& result : results) {
    if (result.rank() == x.rank()) result = Transposed(result);
  }
  return results;
}

Value LowerTriangle(const Value& x) {
  return Where(LessEqual(Diagonals(*x.emit, x.shape()), 0), x, 0);
}

// What an iteration may be given. Its sums must not overflow, or it might never end, and a GPU goes
// on after a failed check. Matrices that are in range already keep their bits.
struct InRange {
  explicit InRange(const Value& given) {
    const DType real = PartOf(given.dtype);
    Value size = Apply(kAbs, RealPart(given));
    if (IsComplex(given.dtype)) size = Maximum(size, Apply(kAbs, ImaginaryPart(given)));
    const Value largest = ReduceOver(kMaximum, size, LastAxes(given.rank(), 2));
    const Value is_finite = Apply(kIsFinite, largest);
    if (given.count() > 0) RequireOfEach(Batched(given), is_finite, "is not finite");
    const int64_t most = real == DType::kFloat32 ? 40 : 400;
    const Value exponent = Apply(kExponent, InDouble(Where(Less(0, largest), largest, 1)));
    const Value shift = InDouble(Clamp(exponent, -most, most) - exponent);
    const Value factor = Cast(Apply(kLdexp, 1, shift), real);
    x = PartByPart(given, [&](const Value& part) { return Where(is_finite, part * factor, 0); });
    scale = Reshape(factor, Batched(given, {1}));
  }

  Value x;
  Value scale;
};

// LAPACK gives two conjugate eigenvectors of a real matrix as the parts of the first.
Value ComplexEigenvectors(const Value& packed, const Value& imaginary) {
  const Value columns = Transposed(packed);
  const int64_t axis = packed.rank() - 2;
  const int64_t n = RowsOf(packed);
  const Value sign = Apply(kSign, Reshape(imaginary, Batched(packed, {n, 1})));
  const Value own = IndicesAlong(*packed.emit, sign.shape(), axis);
  const Value other = TakeAlong(columns, Clamp(own + Cast(sign, DType::kInt64), 0, n - 1), axis);
  const Value is_second = Less(sign, 0);
  return Transposed(Apply(kMakeComplex, Where(is_second, other, columns),
                          Where(is_second, -columns, Where(Less(0, sign), other, 0))));
}

}  // namespace

Value Decomposable(const Value& x) { return Cast(x, Widened(FloatFor(x.dtype))); }

absl::Status CheckSquare(const Value& x) {
  RETURN_IF_ERROR(CheckRankAtLeast(x, 2));
  if (RowsOf(x) == ColumnsOf(x)) return absl::OkStatus();
  return Error(Reason::kShape, "expected square matrices, not shape {}", ToString(x.shape()));
}

// The libraries count rows and columns in 32 bits, and no workspace's size overflows.
absl::Status CheckMatrixLimits(const Shape& shape) {
  RETURN_IF_ERROR(CheckShape(shape));
  const auto [rows, columns] = std::pair(shape.end()[-2], shape.back());
  if (std::max(rows, columns) <= INT32_MAX && rows * columns <= int64_t{1} << 40) {
    return absl::OkStatus();
  }
  return Error(Reason::kLimit,
               "a matrix may have under 2^31 rows and columns and up to 2^40 elements, but one "
               "would be {} by {}",
               rows, columns);
}

Shape Batched(const Value& x, std::initializer_list<int64_t> extents) {
  Shape shape(x.shape().begin(), x.shape().end() - 2);
  shape.insert(shape.end(), extents);
  return shape;
}

Axes LastAxes(int64_t rank, int64_t count) {
  Axes axes(rank - count, false);
  axes.resize(rank, true);
  return axes;
}

Value Transposed(const Value& x) { return MoveAxis(x, x.rank() - 1, x.rank() - 2); }

Value Adjoint(const Value& x) { return Transposed(Conjugate(x)); }

Value DiagonalOf(const Value& x, int64_t offset) {
  const int64_t last = x.rank() - 1;
  offset = std::clamp(offset, -RowsOf(x), ColumnsOf(x));
  const auto [row, column] = std::pair(std::max<int64_t>(-offset, 0), std::max<int64_t>(offset, 0));
  const int64_t count = std::min(RowsOf(x) - row, ColumnsOf(x) - column);
  Layout layout = x.layout.Sliced(last - 1, row, count).Sliced(last, column, count);
  layout.strides[last - 1] += layout.strides[last];
  layout.shape.pop_back();
  layout.strides.pop_back();
  return x.ViewedAs(std::move(layout));
}

Value Diagonals(Emitter& emit, const Shape& shape) {
  const Layout matrix{{shape.end() - 2, shape.end()}, {-1, 1}};
  return emit.Positions(matrix.BroadcastTo(shape), DType::kInt64);
}

Value Identity(Emitter& emit, const TensorType& type) {
  return Cast(Equal(Diagonals(emit, type.shape), 0), type.dtype);
}

absl::StatusOr<Value> ResultOf(std::string_view op, std::span<const Value> operands,
                               Attributes attributes) {
  ASSIGN_OR_RETURN(const Op* row, FindOp(op));
  ASSIGN_OR_RETURN(attributes, CheckSignature(*row, operands.size(), std::move(attributes)));
  ASSIGN_OR_RETURN(Values results, row->lower({*row, *operands[0].emit, operands, attributes}));
  return std::move(results[0]);
}

void RequireOfEach(const Shape& batch, const Value& holds, std::string_view is_wrong) {
  if (holds.count() == 0) return;
  const int64_t matrices = ElementCount(batch);
  Value each = Reshape(holds, {matrices, holds.count() / matrices});
  // Bools are quicker to combine than to number, once that is worth a kernel.
  if (ColumnsOf(each) >= 1024) each = ReduceOver(kMultiply, each, LastAxes(2, 1));
  const Value from_the_end =
      holds.emit->Positions({each.shape(), {-1, 0}, matrices}, DType::kInt64);
  const Value failed = Where(each, 0, from_the_end);
  holds.emit->RunForAll(Check{0}, {}, {&failed, 1}, Naming(batch, is_wrong));
}

void RequireFinite(const Value& x) {
  RequireOfEach(Batched(x), Apply(kIsFinite, x), "is not finite");
}

// Factor reads the upper triangle, which is the lower one of rows that are in order.
absl::StatusOr<Value> CholeskyOf(const Value& x) {
  RequireFinite(LowerTriangle(x));
  ASSIGN_OR_RETURN(const Values u,
                   Factored({Into::kCholesky}, Transposed(x), {{x.dtype, {RowsOf(x), RowsOf(x)}}}));
  return LowerTriangle(Transposed(u[0]));
}

absl::StatusOr<Lu> LuOf(const Value& x) {
  RequireFinite(x);
  const int64_t m = RowsOf(x);
  ASSIGN_OR_RETURN(const Values results,
                   Factored({Into::kLu}, x,
                            {{x.dtype, {m, ColumnsOf(x)}}, {DType::kInt64, {m}}, {DType::kBool}}));
  const Value rows =
      x.count() > 0 ? results[1] : IndicesAlong(*x.emit, Batched(x, {m}), x.rank() - 2);
  return Lu{results[0], rows, results[2]};
}

Lowered QrOf(const Value& x, Vectors vectors) {
  RequireFinite(x);
  const int64_t m = RowsOf(x);
  const int64_t k = vectors == Vectors::kFull ? m : std::min(m, ColumnsOf(x));
  std::vector<TensorType> types = {{x.dtype, {m, ColumnsOf(x)}}};
  if (vectors != Vectors::kNone) types.push_back({x.dtype, {m, k}});
  ASSIGN_OR_RETURN(const Values results, Factored({Into::kQr, vectors}, x, std::move(types)));
  const Value r = Slice(results[0], x.rank() - 2, 0, k);
  return Values{vectors != Vectors::kNone ? results[1] : Slice(x, x.rank() - 1, 0, 0),
                Where(Less(Diagonals(*x.emit, r.shape()), 0), 0, r)};
}

Lowered EighOf(const Value& x, Vectors vectors) {
  const InRange safe(LowerTriangle(x));
  const int64_t n = RowsOf(x);
  std::vector<TensorType> types = {{PartOf(x.dtype), {n}}};
  if (vectors != Vectors::kNone) types.push_back({x.dtype, {n, n}});
  ASSIGN_OR_RETURN(Values results, Factored({Into::kEigh, vectors}, safe.x, std::move(types)));
  results[0] = results[0] / safe.scale;
  return results;
}

// For a real matrix, Factor gives the real parts of the values and then the imaginary ones.
Lowered EigOf(const Value& x, Vectors vectors) {
  const InRange safe(x);
  const int64_t n = RowsOf(x);
  std::vector<TensorType> types = {{x.dtype, {IsComplex(x.dtype) ? n : 2 * n}}};
  if (vectors != Vectors::kNone) types.push_back({x.dtype, {n, n}});
  ASSIGN_OR_RETURN(Values results, Factored({Into::kEig, vectors}, safe.x, std::move(types)));
  if (!IsComplex(x.dtype)) {
    const Value imaginary = Slice(results[0], x.rank() - 2, n, n);
    results[0] = Apply(kMakeComplex, Slice(results[0], x.rank() - 2, 0, n), imaginary);
    if (vectors != Vectors::kNone) {
      results[1] =
          x.count() == 0 ? Cast(x, results[0].dtype) : ComplexEigenvectors(results[1], imaginary);
    }
  }
  results[0] = PartByPart(results[0], [&](const Value& part) { return part / safe.scale; });
  return results;
}

Value Svd::Unscaled() const { return scaled_values / scale; }

// Factor takes no matrix that is wider than tall.
absl::StatusOr<Svd> SvdOf(const Value& x, Vectors vectors) {
  const InRange safe(x);
  const bool is_wide = ColumnsOf(x) > RowsOf(x);
  const Value tall = is_wide ? Transposed(safe.x) : safe.x;
  const auto [m, n] = std::pair(RowsOf(tall), ColumnsOf(tall));
  std::vector<TensorType> types = {{PartOf(x.dtype), {n}}};
  if (vectors != Vectors::kNone) {
    types.push_back({x.dtype, {m, vectors == Vectors::kFull ? m : n}});
    types.push_back({x.dtype, {n, n}});
  }
  ASSIGN_OR_RETURN(const Values results, Factored({Into::kSvd, vectors}, tall, std::move(types)));
  if (vectors == Vectors::kNone) return Svd{safe.scale, results[0]};
  if (!is_wide) return Svd{safe.scale, results[0], results[1], results[2]};
  return Svd{safe.scale, results[0], Transposed(results[2]), Transposed(results[1])};
}

Value Substituted(const Value& a, const Substitute& how, const Value& b) {
  if (b.count() == 0) return b;
  const Value each = BroadcastTo(OnTheDevice(a), Batched(b, {RowsOf(a), RowsOf(a)}));
  const std::array operands = {AsThreeAxes(each), AsThreeAxes(OnTheDevice(RowMajor(b)))};
  return a.emit->Run(how, {b.dtype, b.shape()}, operands);
}

}  // namespace tensord
