// Ops that compute each element from the operands' elements at its place.
#include <algorithm>
#include <numbers>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

using enum Opcode;
using enum Domain;

// How the operands' common dtype becomes the one that the op computes in.
enum Rule { kKeep, kBoolToInt8, kInexact, kTrueDivision, kTruth };

absl::StatusOr<DType> ComputedIn(const OpCall& call, std::span<const Value> operands, Rule rule) {
  ASSIGN_OR_RETURN(DType dtype, call.CommonDType(operands));
  if (rule == kTruth) return DType::kBool;
  if (rule == kBoolToInt8) return dtype == DType::kBool ? DType::kInt8 : dtype;
  if (rule == kKeep || IsInexact(dtype)) return dtype;
  if (rule == kTrueDivision) return DType::kFloat64;
  if (std::ranges::any_of(operands, &Value::weak)) return PromoteToInexact(dtype);
  return Promote(PromoteToInexact(operands.front().dtype), PromoteToInexact(operands.back().dtype));
}

// Promotion and broadcasting become casts and views, so that a kernel sees one dtype and one shape.
absl::StatusOr<Values> Promoted(std::span<const Value> operands, const Shape& shape, DType dtype) {
  Values promoted;
  for (const Value& operand : operands) {
    Value value = operand;
    if (value.weak) {
      ASSIGN_OR_RETURN(value, InDType(value, dtype == DType::kBool ? value.dtype : dtype));
    }
    promoted.push_back(Cast(BroadcastTo(value, shape), dtype));
  }
  return promoted;
}

absl::StatusOr<Values> Promoted(const OpCall& call, Rule rule) {
  ASSIGN_OR_RETURN(const DType dtype, ComputedIn(call, call.operands, rule));
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(call.operands));
  return Promoted(call.operands, shape, dtype);
}

using Formula = Value (*)(const Value& a, const Value& b);

// A formula of several steps runs in float32 for a half type, and is rounded once.
Lowered Evaluate(const OpCall& call, Rule rule, Formula formula) {
  ASSIGN_OR_RETURN(const Values x, Promoted(call, rule));
  const DType dtype = x[0].dtype;
  const Value result = formula(Widen(x.front()), Widen(x.back()));
  return result.dtype == Widened(dtype) ? Cast(result, dtype) : result;
}

Lowered Evaluate(const OpCall& call, Rule rule, Opcode opcode) {
  ASSIGN_OR_RETURN(const Values x, Promoted(call, rule));
  return x.size() == 1 ? Apply(opcode, x[0]) : Apply(opcode, x[0], x[1]);
}

template <Value (*kFunction)(const Value&)>
Value OfFirst(const Value& x, const Value& /*unused*/) {
  return kFunction(x);
}

// `kHow` is an opcode, or a function of one or two Values.
template <auto kHow, Rule kRule = kKeep>
Lowered By(const OpCall& call) {
  if constexpr (std::is_invocable_v<decltype(kHow), Value>) {
    return Evaluate(call, kRule, OfFirst<kHow>);
  } else {
    return Evaluate(call, kRule, kHow);
  }
}

template <Opcode kOpcode>
Value Rounded(const Value& x) {
  if (!IsInexact(x.dtype)) return x;
  return PartByPart(x, [](const Value& part) { return Apply(kOpcode, part); });
}

template <Opcode kOpcode, bool kOfIntegers>
Value Classified(const Value& x) {
  if (IsInexact(x.dtype)) return Apply(kOpcode, x);
  return Filled(*x.emit, {DType::kBool, x.shape()}, kOfIntegers);
}

Value Absolute(const Value& x) { return x.dtype == DType::kBool ? x : Apply(kAbs, x); }
Value IsNan(const Value& x) {
  return IsInexact(x.dtype) ? NotEqual(x, x) : Filled(*x.emit, {DType::kBool, x.shape()}, false);
}
Value Itself(const Value& x) { return x; }
Value Square(const Value& x) { return x * x; }
Value Reciprocal(const Value& x) { return 1 / x; }
Value Rsqrt(const Value& x) { return 1 / Apply(kSqrt, x); }
Value Relu(const Value& x) { return Maximum(x, 0); }

// x * weight, for a weight that falls faster than x grows: at -inf that is 0 and not NaN.
Value Gated(const Value& x, const Value& weight) {
  return Maximum(x, math::Gelu::kLowest) * weight;
}

Value Silu(const Value& x) { return Gated(x, Sigmoid(x)); }

Value Gelu(const Value& x) { return Apply(kGelu, x); }

Value TanhGelu(const Value& x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return Gated(x, Sigmoid(x * (x * x * (kSlope * 0.044715) + kSlope)));
}

Lowered AnyGelu(const OpCall& call) {
  const auto& approximate = call.Get<std::string>("approximate");
  if (approximate == "none") return By<Gelu, kInexact>(call);
  if (approximate == "tanh") return By<TanhGelu, kInexact>(call);
  return Error(Reason::kValue, R"(approximate must be "none" or "tanh", not {})",
               Quote(approximate));
}

Value Joined(const Value& a, const Value& b) { return Apply(kMakeComplex, a, b); }

Value LogAddExp(const Value& a, const Value& b) {
  const Value distance = Where(Equal(a, b), 0, Apply(kCopySign, a - b, -1));
  return Maximum(a, b) + Apply(kLog1p, Apply(kExp, distance));
}

// Whether C's remainder, which has the dividend's sign, must be moved to have the divisor's.
Value HasOtherSign(const Value& rest, const Value& divisor) {
  return NotEqual(rest, 0) & NotEqual(Less(rest, 0), Less(divisor, 0));
}

Value Remainder(const Value& a, const Value& b) {
  if (!IsInexact(a.dtype)) return Apply(kRemainder, a, b);
  const Value rest = Apply(kFmod, a, b);
  return Apply(kCopySign, Where(HasOtherSign(rest, b), rest + b, rest), b);
}

// Not floor(a / b), which is one too many where the quotient rounds up to a whole number.
Value FloorDivide(const Value& a, const Value& b) {
  if (!IsInexact(a.dtype)) return Apply(kFloorDivide, a, b);
  const Value quotient = a / b;
  const Value rest = Apply(kFmod, a, b);
  const Value whole = (a - rest) / b - Cast(HasOtherSign(rest, b), a.dtype);
  const Value below = Apply(kFloor, whole);
  const Value nearest = below + Cast(Less(0.5, whole - below), a.dtype);
  return Where(Apply(kIsFinite, quotient) & Apply(kIsFinite, b),
               Apply(kCopySign, nearest, quotient), quotient);
}

Lowered Pow(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType dtype, ComputedIn(call, call.operands, kBoolToInt8));
  if (const Value& x2 = call.operands[1]; IsInteger(dtype) && KindOf(x2.dtype) == Kind::kSigned) {
    ASSIGN_OR_RETURN(const Value exponent, Strong(x2));
    RETURN_IF_ERROR(RequireAll(exponent, {0, INT64_MAX, Reason::kValue, "the exponent ",
                                          " is negative; cast the integers to a float dtype"})
                        .status());
  }
  return By<kPow, kBoolToInt8>(call);
}

// Integers compare exactly, even where no dtype holds both.
Lowered Compare(const OpCall& call, Opcode opcode, bool exchanged) {
  ASSIGN_OR_RETURN(Values x, Comparable(call, call.operands));
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(x));
  if (exchanged) std::swap(x[0], x[1]);
  const bool signs_differ = NoIntegerHoldsBoth(x[0].dtype, x[1].dtype);
  const DType dtype = signs_differ ? DType::kUint64 : Promote(x[0].dtype, x[1].dtype);
  ASSIGN_OR_RETURN(const Values y, Promoted(x, shape, dtype));
  const Value result = Apply(opcode, y[0], y[1]);
  if (!signs_differ) return result;
  const bool first_is_signed = KindOf(x[0].dtype) == Kind::kSigned;
  const bool if_negative = opcode == kNotEqual || (opcode != kEqual && first_is_signed);
  return Where(Less(BroadcastTo(x[first_is_signed ? 0 : 1], shape), 0), if_negative, result);
}

template <Opcode kOpcode, bool kExchanged = false>
Lowered Compared(const OpCall& call) {
  return Compare(call, kOpcode, kExchanged);
}

// The nearest value of an integer `dtype` to an integer `x`.
Value Saturated(Value x, DType dtype) {
  const auto most = [](DType integer) {
    return UINT64_MAX >> (64 - 8 * SizeOf(integer) + (KindOf(integer) == Kind::kSigned ? 1 : 0));
  };
  if (most(dtype) < most(x.dtype)) x = Minimum(x, most(dtype));
  if (KindOf(x.dtype) == Kind::kSigned && Promote(x.dtype, dtype) != dtype) {
    x = Maximum(x, KindOf(dtype) == Kind::kSigned ? ~static_cast<int64_t>(most(dtype)) : 0);
  }
  return Cast(x, dtype);
}

Lowered Clip(const OpCall& call) {
  ASSIGN_OR_RETURN(Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(DType dtype, call.CommonDType(call.operands));
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(call.operands));
  const auto is_float = [](const Value& bound) { return IsInexact(bound.dtype); };
  if (is_float(x) || (IsInteger(x.dtype) && std::ranges::none_of(call.operands, is_float))) {
    dtype = x.dtype;
  }
  x = Cast(BroadcastTo(x, shape), dtype);
  for (const auto& [given, limit] :
       {std::pair(call.operands[1], kMaximum), std::pair(call.operands[2], kMinimum)}) {
    if (!given.given()) continue;
    const bool as_it_is = given.weak && (!IsInteger(dtype) || given.IsHeldBy(dtype));
    ASSIGN_OR_RETURN(const Value bound, as_it_is ? InDType(given, dtype) : Strong(given));
    const Value spread = BroadcastTo(bound, shape);
    const bool may_wrap = IsInteger(dtype) && IsInteger(bound.dtype);
    x = Apply(limit, x, may_wrap ? Saturated(spread, dtype) : Cast(spread, dtype));
  }
  return x;
}

Lowered Choose(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(call.operands.subspan(1)));
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(call.operands));
  ASSIGN_OR_RETURN(const Values condition, Promoted(call.operands.first(1), shape, DType::kBool));
  ASSIGN_OR_RETURN(const Values x, Promoted(call.operands.subspan(1), shape, dtype));
  return Where(condition[0], x[0], x[1]);
}

Lowered CastOp(const OpCall& call) { return Cast(call.operands[0], call.Get<DType>("dtype")); }

using Lowering = Lowered (*)(const OpCall&);

Op Promoting(std::string_view name, std::string_view summary, std::vector<Parameter> inputs,
             Lowering lower, Domain dtypes, std::vector<AttributeSpec> attributes = {}) {
  Op op{name, summary, std::move(inputs), std::move(attributes), lower, dtypes};
  op.promotes = true;
  return op;
}

Op Unary(std::string_view name, std::string_view summary, Lowering lower, Domain dtypes = kAny) {
  return Promoting(name, summary, {"x"}, lower, dtypes);
}

Op Binary(std::string_view name, std::string_view summary, Lowering lower, Domain dtypes = kAny) {
  return Promoting(name, summary, {"x1", "x2"}, lower, dtypes);
}

}  // namespace

std::vector<Op> ElementwiseOps() {
  const auto dtype = AttributeSpec::Required("dtype", AttributeType::kDType);
  return {
      Binary("add", "x1 + x2; for bools, or.", By<kAdd>),
      Binary("subtract", "x1 - x2.", By<kSubtract>, kNumeric),
      Binary("multiply", "x1 * x2; for bools, and.", By<kMultiply>),
      Binary("divide", "x1 / x2; integers give float64.", By<kDivide, kTrueDivision>),
      Binary("floor_divide", "x1 / x2, rounded down.", By<FloorDivide, kBoolToInt8>, kReal),
      Binary("remainder", "What floor_divide leaves, with the sign of x2.",
             By<Remainder, kBoolToInt8>, kReal),
      Binary("pow", "x1 to the power of x2. Among integers, x2 may not be negative.", Pow),
      Binary("maximum", "The larger of the two; NaN if either is.", By<kMaximum>, kReal),
      Binary("minimum", "The smaller of the two; NaN if either is.", By<kMinimum>, kReal),
      Binary("atan2", "The angle of the point (x2, x1).", By<kAtan2, kInexact>, kReal),
      Binary("hypot", "The length of the vector (x1, x2).", By<kHypot, kInexact>, kReal),
      Binary("copysign", "x1 with the sign of x2.", By<kCopySign, kInexact>, kReal),
      Binary("nextafter", "The float next to x1, toward x2.", By<kNextAfter, kInexact>, kReal),
      Binary("make_complex", "The complex number x1 + i * x2.", By<Joined, kInexact>, kReal),
      Binary("logaddexp", "log(exp(x1) + exp(x2)).", By<LogAddExp, kInexact>, kReal),

      Binary("equal", "x1 == x2.", Compared<kEqual>),
      Binary("not_equal", "x1 != x2.", Compared<kNotEqual>),
      Binary("less", "x1 < x2.", Compared<kLess>, kReal),
      Binary("less_equal", "x1 <= x2.", Compared<kLessEqual>, kReal),
      Binary("greater", "x1 > x2.", Compared<kLess, true>, kReal),
      Binary("greater_equal", "x1 >= x2.", Compared<kLessEqual, true>, kReal),

      Binary("logical_and", "Whether both are nonzero.", By<kAnd, kTruth>),
      Binary("logical_or", "Whether either is nonzero.", By<kOr, kTruth>),
      Binary("logical_xor", "Whether just one is nonzero.", By<kXor, kTruth>),
      Unary("logical_not", "Whether x is zero.", By<kNot, kTruth>),
      Binary("bitwise_and", "The bits that are set in both.", By<kAnd>, kIntegral),
      Binary("bitwise_or", "The bits that are set in either.", By<kOr>, kIntegral),
      Binary("bitwise_xor", "The bits that are set in just one.", By<kXor>, kIntegral),
      Unary("bitwise_invert", "x with each bit flipped.", By<kNot>, kIntegral),
      Binary("bitwise_left_shift", "x1 << x2.", By<kShiftLeft, kBoolToInt8>, kIntegral),
      Binary("bitwise_right_shift", "x1 >> x2, keeping the sign.", By<kShiftRight, kBoolToInt8>,
             kIntegral),

      Unary("abs", "The size of x; real for a complex x.", By<Absolute>),
      Unary("negative", "-x.", By<kNegative>, kNumeric),
      Unary("positive", "+x.", By<Itself>, kNumeric),
      Unary("sign", "x / abs(x), and 0 for 0.", By<kSign>, kNumeric),
      Unary("square", "x * x.", By<Square, kBoolToInt8>),
      Unary("reciprocal", "1 / x; integers give float64.", By<Reciprocal, kTrueDivision>),
      Unary("real", "The real part of x.", By<RealPart>),
      Unary("imag", "The imaginary part of x.", By<ImaginaryPart>),
      Unary("conj", "The complex conjugate of x.", By<Conjugate>),
      Unary("ceil", "x rounded up.", By<Rounded<kCeil>>, kReal),
      Unary("floor", "x rounded down.", By<Rounded<kFloor>>, kReal),
      Unary("trunc", "x rounded toward zero.", By<Rounded<kTrunc>>, kReal),
      Unary("round", "x rounded to the nearest whole number, ties to even.", By<Rounded<kRound>>),
      Unary("isnan", "Whether x, or a part of it, is NaN.", By<IsNan>),
      Unary("isinf", "Whether x, or a part of it, is infinite.",
            By<Classified<kIsInfinite, false>>),
      Unary("isfinite", "Whether x is neither infinite nor NaN.", By<Classified<kIsFinite, true>>),
      Unary("signbit", "Whether x has a minus sign, as -0.0 has.", By<kSignBit, kInexact>, kReal),

      Unary("sqrt", "The square root of x.", By<kSqrt, kInexact>),
      Unary("exp", "e to the power of x.", By<kExp, kInexact>),
      Unary("expm1", "exp(x) - 1, accurate near 0.", By<kExpm1, kInexact>),
      Unary("log", "The natural logarithm of x.", By<kLog, kInexact>),
      Unary("log1p", "log(1 + x), accurate near 0.", By<kLog1p, kInexact>),
      Unary("log2", "The logarithm of x to base 2.", By<kLog2, kInexact>),
      Unary("log10", "The logarithm of x to base 10.", By<kLog10, kInexact>),
      Unary("sin", "The sine of x, in radians.", By<kSin, kInexact>),
      Unary("cos", "The cosine of x, in radians.", By<kCos, kInexact>),
      Unary("tan", "The tangent of x, in radians.", By<kTan, kInexact>),
      Unary("asin", "The inverse sine of x.", By<kAsin, kInexact>),
      Unary("acos", "The inverse cosine of x.", By<kAcos, kInexact>),
      Unary("atan", "The inverse tangent of x.", By<kAtan, kInexact>),
      Unary("sinh", "The hyperbolic sine of x.", By<kSinh, kInexact>),
      Unary("cosh", "The hyperbolic cosine of x.", By<kCosh, kInexact>),
      Unary("tanh", "The hyperbolic tangent of x.", By<kTanh, kInexact>),
      Unary("asinh", "The inverse hyperbolic sine of x.", By<kAsinh, kInexact>),
      Unary("acosh", "The inverse hyperbolic cosine of x.", By<kAcosh, kInexact>),
      Unary("atanh", "The inverse hyperbolic tangent of x.", By<kAtanh, kInexact>),

      Unary("erf", "The error function of x.", By<kErf, kInexact>, kReal),
      Unary("rsqrt", "1 / sqrt(x).", By<Rsqrt, kInexact>, kReal),
      Unary("relu", "maximum(x, 0).", By<Relu>, kReal),
      Unary("sigmoid", "1 / (1 + exp(-x)).", By<Sigmoid, kInexact>, kReal),
      Unary("silu", "x * sigmoid(x).", By<Silu, kInexact>, kReal),
      Promoting("gelu",
                R"(x times the normal distribution function of x. approximate may be "tanh".)",
                {"x"}, AnyGelu, kReal, {AttributeSpec::Defaulted("approximate", "none")}),

      Promoting(
          "clip",
          "x limited to the bounds, in its own dtype unless it is an integer and they are not.",
          {"x", "min?", "max?"}, Clip, kReal),
      Promoting("where", "x1 where the condition is nonzero, else x2.", {"condition", "x1", "x2"},
                Choose, kAny),
      {"cast", "x in another dtype.", {"x"}, {dtype}, CastOp},
      {"astype",
       "The standard's name for cast. Tensors never change, so copy has no effect.",
       {"x"},
       {dtype, AttributeSpec::Defaulted("copy", true)},
       CastOp},
  };
}

}  // namespace tensord
