#include "kernels/ops/expression.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace tensord {
namespace {

// The dtype that math::Apply gives.
template <class Fn, class T>
constexpr DType ResultDType() {
  if constexpr (math::Defines<Fn, T>) {
    return DTypeOf<decltype(Fn::Of(T()))>();
  } else if constexpr (math::Defines<Fn, T, T>) {
    return DTypeOf<decltype(Fn::Of(T(), T()))>();
  } else if constexpr (HalfFloat<T> || kSame<T, Complex64>) {
    using Wide = Either<HalfFloat<T>, float, Complex128>;
    constexpr DType kWide = ResultDType<Fn, Wide>();
    if (kWide == DTypeOf<Wide>()) return DTypeOf<T>();
    return kWide == DType::kFloat64 ? DType::kFloat32 : kWide;
  } else {
    return DTypeOf<T>();  // It is not defined for T.
  }
}

template <class Fn, class... Ts>
constexpr auto ResultDTypes(std::tuple<Ts...> /*types*/) {
  return std::array{ResultDType<Fn, Ts>()..., ResultDType<Fn, WideRecord>()};
}

DType ResultDType(Opcode opcode, DType operand) {
#define TENSORD_ROW(name) ResultDTypes<math::name>(ElementTypes()),
  static constexpr std::array kRows = {TENSORD_MATH_OPCODES(TENSORD_ROW)};
#undef TENSORD_ROW
  constexpr size_t kFirst = kOpcodeCount - kRows.size();
  return kRows[static_cast<size_t>(opcode) - kFirst][static_cast<size_t>(operand)];
}

template <size_t kCount>
Value MapBroadcast(Opcode opcode, DType dtype, std::array<Value, kCount> operands) {
  // Not BroadcastShapes: on its way to a result, a lowering may pass the limit on axes.
  Shape shape(std::ranges::max_element(operands, {}, &Value::rank)->rank(), 1);
  for (const Value& operand : operands) {
    std::transform(operand.shape().rbegin(), operand.shape().rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t extent, int64_t others) { return extent == 1 ? others : extent; });
  }
  for (Value& operand : operands) operand.layout = operand.layout.BroadcastTo(shape);
  return operands[0].emit->Map(opcode, dtype, operands);
}

}  // namespace

Value BroadcastTo(const Value& x, const Shape& shape) {
  return x.ViewedAs(x.layout.BroadcastTo(shape));
}

Value Reshape(const Value& x, const Shape& shape) {
  if (std::optional<Layout> view = x.layout.Reshaped(shape)) return x.ViewedAs(*std::move(view));
  return RowMajor(x).ViewedAs(Layout::RowMajor(shape));
}

Value Flatten(const Value& x) { return Reshape(x, {x.count()}); }

Value Slice(const Value& x, int64_t axis, int64_t start, int64_t count) {
  return x.ViewedAs(x.layout.Sliced(axis, start, count));
}

Value MoveAxis(const Value& x, int64_t from, int64_t to) {
  std::vector<int64_t> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return x.ViewedAs(x.layout.Permuted(axes));
}

Value RowMajor(const Value& x) { return x.emit->Map(Opcode::kCast, x.dtype, {&x, 1}); }

Value Cast(const Value& x, DType dtype) {
  return x.dtype == dtype ? x : x.emit->Map(Opcode::kCast, dtype, {&x, 1});
}

Value Filled(Emitter& emit, const TensorType& type, const Scalar& number) {
  BufferPtr element = Buffer::OnHeap(SizeOf(type.dtype));
  number.Store(type.dtype, element->data()).IgnoreError();
  return BroadcastTo(emit.Constant({{type.dtype, {}}, std::move(element)}), type.shape);
}

Value IndicesAlong(Emitter& emit, const Shape& shape, int64_t axis, DType dtype) {
  Layout layout{shape, std::vector<int64_t>(shape.size())};
  layout.strides[axis] = 1;
  return emit.Positions(std::move(layout), dtype);
}

Value ValueOrNumber::Beside(const ValueOrNumber& other) const {
  if (value_ != nullptr) return *value_;
  return Filled(*other.value_->emit, {other.value_->dtype, {}}, number_);
}

Value Apply(Opcode opcode, const Value& x) {
  return x.emit->Map(opcode, ResultDType(opcode, x.dtype), {&x, 1});
}

Value Apply(Opcode opcode, const ValueOrNumber& a, const ValueOrNumber& b) {
  std::array operands = {a.Beside(b), b.Beside(a)};
  const DType dtype = ResultDType(opcode, operands[0].dtype);
  return MapBroadcast(opcode, dtype, std::move(operands));
}

Value Where(const Value& condition, const ValueOrNumber& a, const ValueOrNumber& b) {
  std::array operands = {condition, a.Beside(b), b.Beside(a)};
  const DType dtype = operands[1].dtype;
  return MapBroadcast(Opcode::kWhere, dtype, std::move(operands));
}

Value RealPart(const Value& x) { return IsComplex(x.dtype) ? Apply(Opcode::kRealPart, x) : x; }

Value ImaginaryPart(const Value& x) {
  return IsComplex(x.dtype) ? Apply(Opcode::kImaginaryPart, x) : FilledLike(x, 0);
}

Value Conjugate(const Value& x) {
  return IsComplex(x.dtype) ? Apply(Opcode::kMakeComplex, RealPart(x), -ImaginaryPart(x)) : x;
}

Value PartByPart(const Value& x, absl::FunctionRef<Value(const Value&)> function) {
  if (!IsComplex(x.dtype)) return function(x);
  const Value real = function(RealPart(x));
  return Apply(Opcode::kMakeComplex, real, function(ImaginaryPart(x)));
}

Value InDouble(const Value& x) { return Cast(x, Promote(x.dtype, DType::kFloat64)); }

Value Sigmoid(const Value& x) {
  const Value small = Apply(Opcode::kExp, Apply(Opcode::kCopySign, x, -1));
  return Where(Less(x, 0), small, 1) / (small + 1);
}

Value Gather(const Value& table, const Value& offsets) {
  return MapBroadcast(Opcode::kGather, table.dtype, std::array{table, offsets});
}

Value Take(const Value& x, const Value& indices, int64_t axis) {
  Layout table = x.layout.WithAxesReplaced(axis, axis + 1, indices.shape());
  Shape aligned = indices.shape();
  aligned.resize(table.shape.size() - axis, 1);
  const int64_t stride = x.layout.strides[axis];
  return Gather(x.ViewedAs(std::move(table)),
                Reshape(stride == 1 ? indices : indices * stride, aligned));
}

Value TakeAlong(const Value& x, const Value& indices, int64_t axis) {
  const int64_t stride = x.layout.strides[axis];
  return Gather(Slice(x, axis, 0, 1), stride == 1 ? indices : indices * stride);
}

Value Replace(const Value& base, const Layout& places, const Value& values, const Value& offsets) {
  if (ElementCount(places.shape) == 0) return base;
  std::vector operands = {Cast(BroadcastTo(values, places.shape), base.dtype),
                          base.emit->Positions(places, DType::kInt64)};
  if (offsets.given()) operands.push_back(BroadcastTo(offsets, places.shape));
  return base.emit->RunInto(RowMajor(base), Scatter(), {base.dtype, base.shape()}, operands);
}

Value Concat(std::span<const Value> parts, int64_t axis, DType dtype) {
  Emitter& emit = *parts[0].emit;
  TensorType type{dtype, parts[0].shape()};
  for (const Value& part : parts.subspan(1)) type.shape[axis] += part.shape()[axis];
  const Layout whole = Layout::RowMajor(type.shape);
  Value result;
  // Parts that need only be copied share a kernel. Any other is computed straight into its places.
  std::vector<Value> pairs;
  const auto copy_pairs = [&] {
    const Primitive primitive = pairs.size() > 2 ? Primitive(Concatenate()) : Scatter();
    if (!pairs.empty()) result = emit.RunInto(result, primitive, type, std::exchange(pairs, {}));
  };
  int64_t start = 0;
  for (const Value& part : parts) {
    const int64_t extent = part.shape()[axis];
    if (extent == type.shape[axis]) return Cast(part, dtype);
    if (part.count() == 0) continue;
    const Value places = emit.Positions(whole.Sliced(axis, start, extent), DType::kInt64);
    const Value values = Cast(part, dtype);
    if (emit.IsInMemory(values) &&
        values.layout.Collapsed().shape.size() <= Concatenate::kMaxAxes) {
      pairs.insert(pairs.end(), {values, places});
      if (pairs.size() == 2 * Concatenate::kMaxParts) copy_pairs();
    } else {
      result = emit.RunInto(result, Scatter(), type, std::array{values, places});
    }
    start += extent;
  }
  copy_pairs();
  return result.given() ? result : Filled(emit, type, 0);
}

}  // namespace tensord
