// Arithmetic on Values, so that a lowering reads like the formula it computes. Nothing here checks
// anything: operands have one dtype, and shapes that broadcast.
#pragma once

#include <concepts>
#include <span>

#include <absl/functional/function_ref.h>

#include "kernels/core/scalar.h"
#include "kernels/ops/emitter.h"

namespace tensord {

// Views, or copies where no view will do.
Value BroadcastTo(const Value& x, const Shape& shape);
Value Reshape(const Value& x, const Shape& shape);
Value Flatten(const Value& x);
Value Slice(const Value& x, int64_t axis, int64_t start, int64_t count);
Value MoveAxis(const Value& x, int64_t from, int64_t to);
// All of some buffer, in order. Free if `x` is that already.
Value RowMajor(const Value& x);

Value Cast(const Value& x, DType dtype);
inline Value Widen(const Value& x) { return Cast(x, Widened(x.dtype)); }

// `number`, cast to the type's dtype, at each of its places.
Value Filled(Emitter& emit, const TensorType& type, const Scalar& number);
inline Value FilledLike(const Value& x, const Scalar& number) {
  return Filled(*x.emit, {x.dtype, x.shape()}, number);
}

// Each element's index along `axis`.
Value IndicesAlong(Emitter& emit, const Shape& shape, int64_t axis, DType dtype = DType::kInt64);
// 0, 1, ..., count - 1
inline Value Counting(Emitter& emit, int64_t count) { return IndicesAlong(emit, {count}, 0); }

// A Value, or a number that takes the dtype of the Value beside it. Lives only within one call.
class ValueOrNumber {
 public:
  ValueOrNumber(const Value& value) : value_(&value) {}
  template <std::convertible_to<Scalar> T>
  ValueOrNumber(T number) : number_(number) {}

  Value Beside(const ValueOrNumber& other) const;

 private:
  const Value* value_ = nullptr;
  Scalar number_ = 0;
};

Value Apply(Opcode opcode, const Value& x);
Value Apply(Opcode opcode, const ValueOrNumber& a, const ValueOrNumber& b);
Value Where(const Value& condition, const ValueOrNumber& a, const ValueOrNumber& b);

#define TENSORD_SHORT_FORM(name, Name)                                \
  inline Value name(const ValueOrNumber& a, const ValueOrNumber& b) { \
    return Apply(Opcode::k##Name, a, b);                              \
  }
TENSORD_SHORT_FORM(operator+, Add)
TENSORD_SHORT_FORM(operator-, Subtract)
TENSORD_SHORT_FORM(operator*, Multiply)
TENSORD_SHORT_FORM(operator/, Divide)
TENSORD_SHORT_FORM(operator&, And)
TENSORD_SHORT_FORM(operator|, Or)
TENSORD_SHORT_FORM(Equal, Equal)
TENSORD_SHORT_FORM(NotEqual, NotEqual)
TENSORD_SHORT_FORM(Less, Less)
TENSORD_SHORT_FORM(LessEqual, LessEqual)
TENSORD_SHORT_FORM(Maximum, Maximum)
TENSORD_SHORT_FORM(Minimum, Minimum)
#undef TENSORD_SHORT_FORM
inline Value operator-(const Value& x) { return Apply(Opcode::kNegative, x); }
inline Value Clamp(const Value& x, int64_t least, int64_t most) {
  return Minimum(Maximum(x, least), most);
}

// Of real numbers too.
Value RealPart(const Value& x);
Value ImaginaryPart(const Value& x);
Value Conjugate(const Value& x);
// A function of real numbers, applied to each part of `x`.
Value PartByPart(const Value& x, absl::FunctionRef<Value(const Value&)> function);
// As float64 or complex128.
Value InDouble(const Value& x);
// 1 / (1 + exp(-x)), down to the subnormals.
Value Sigmoid(const Value& x);

// Each element of `table`'s buffer that lies `offsets` past the one that the view shows there.
Value Gather(const Value& table, const Value& offsets);
// x[..., indices, ...] along one axis, for int64 indices that are in range and not negative.
Value Take(const Value& x, const Value& indices, int64_t axis = 0);
// The same with an index for each element of the result. The other axes broadcast.
Value TakeAlong(const Value& x, const Value& indices, int64_t axis);

// `base` with `values` written to `places`, which is a layout of base's elements in row-major
// order. If given, `offsets` are added to the places, and a negative one skips. No place may come
// twice.
Value Replace(const Value& base, const Layout& places, const Value& values,
              const Value& offsets = {});

// The parts agree in every other extent, and are cast to `dtype`.
Value Concat(std::span<const Value> parts, int64_t axis, DType dtype);

}  // namespace tensord
