// Random draws. Each element follows from its position and the seed, so any thread can compute it.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/require.h"

namespace tensord {
namespace {

using enum DType;
using enum Opcode;

// The bits of a draw of some shape.
struct Draw {
  // From the op's attribute `seed`, or its last operand.
  static absl::StatusOr<Draw> Of(const OpCall& call, const Shape& shape) {
    RETURN_IF_ERROR(CheckShape(shape));
    const auto* attribute = call.Find<Scalar>("seed");
    const Value& operand = call.operands.back();
    if ((attribute != nullptr) == operand.given()) {
      return Error(Reason::kMalformed,
                   R"(needs the attribute "seed" or the operand "key", and not both)");
    }
    if (attribute != nullptr) {
      if (!IsInteger(attribute->default_dtype())) {
        return Error(Reason::kValue, "seed must be an integer, not {}", ToString(*attribute));
      }
      return Draw{Filled(call.emit, {kUint64, {}}, *attribute), shape};
    }
    RETURN_IF_ERROR(CheckIntegers("key", operand));
    RETURN_IF_ERROR(InContext("key", CheckBroadcast(operand.shape(), {})));
    ASSIGN_OR_RETURN(const Value key, Strong(operand));
    return Draw{Cast(key, kUint64), shape};
  }

  // 64 for each element, from the counter `index * stride + offset`.
  Value Bits(int64_t stride = 1, int64_t offset = 0) const {
    const Value counter = key.emit->Positions({{ElementCount(shape)}, {stride}, offset}, kUint64);
    return Reshape(Apply(kRandomBits, counter, key), shape);
  }

  Value key;
  Shape shape;
};

// Of the attribute `shape`, for an op that gives `dtype`.
absl::StatusOr<Draw> DrawOf(const OpCall& call, DType dtype) {
  RETURN_IF_ERROR(call.CheckDType(dtype));
  return Draw::Of(call, call.Get<Ints>("shape"));
}

// The first `digits` bits as a fraction, which `dtype` holds exactly.
Value Fraction(const Value& bits, int digits, DType dtype) {
  const Value top = Apply(kShiftRight, bits, 64 - digits);
  return Cast(Cast(top, digits < 32 ? kInt32 : kInt64), dtype) * std::ldexp(1.0, -digits);
}

Lowered RandomUniform(const OpCall& call) {
  const DType dtype = call.DTypeOr(kFloat64);
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call, dtype));
  constexpr std::array kDigits = {11, 8, 24, 53};
  const int digits = kDigits[static_cast<int>(dtype) - static_cast<int>(kFloat16)];
  return Cast(Fraction(draw.Bits(), digits, Widened(dtype)), dtype);
}

// Box and Muller's method. Below float64, one draw has bits enough for the radius and the angle.
Lowered RandomNormal(const OpCall& call) {
  const DType result = call.DTypeOr(kFloat64);
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call, result));
  const DType dtype = Widened(result);
  const bool wide = dtype == kFloat64;
  const int digits = wide ? 53 : 31;
  const Value first = draw.Bits(wide ? 2 : 1);
  const Value second = wide ? draw.Bits(2, 1) : Apply(kShiftLeft, first, 32);
  const Value above_zero = Fraction(first, digits, dtype) + std::ldexp(1.0, -digits);
  const Value radius = Apply(kSqrt, Apply(kLog, above_zero) * -2);
  const Value angle = Fraction(second, digits, dtype) * (2 * std::numbers::pi);
  return Cast(radius * Apply(kCos, angle), result);
}

// The halves of a uint64.
Value High(const Value& x) { return Apply(kShiftRight, x, 32); }
Value Low(const Value& x) { return x & UINT32_MAX; }

// a * b / 2 ** 64, rounded down.
Value HighProduct(const Value& a, const Value& b) {
  const Value cross = High(a) * Low(b) + High(Low(a) * Low(b));
  return High(a) * High(b) + High(cross) + High(Low(a) * High(b) + Low(cross));
}

// Numbers from 0 up to `count`, where 0 stands for 2 ** 64. A random fraction is multiplied by the
// count. It has 64 bits, and 32 more for a count above 2 ** 32, so each number's probability has a
// relative error below 2 ** -30. `is_small` promises a count of at most 2 ** 32, and only saves
// work.
Value Below(const Draw& draw, const Value& count, bool is_small) {
  const Value bits = draw.Bits();
  if (is_small) return High(High(bits) * count + High(Low(bits) * count));
  const Value rest = High(draw.Bits(1, int64_t{1} << 62)) * High(count);
  const Value carry = Cast(Less(bits * count + rest, rest), kUint64);
  return Where(Equal(count, 0), bits, HighProduct(bits, count) + carry);
}

Lowered RandomIntegers(const OpCall& call) {
  const std::span bounds = call.operands.first(2);
  for (const Value& bound : bounds) RETURN_IF_ERROR(call.CheckDType(bound.dtype));
  ASSIGN_OR_RETURN(const Shape of_bounds, CommonShape(bounds));
  const DType dtype = call.DTypeOr(kInt64);
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call, dtype));
  RETURN_IF_ERROR(InContext("bounds", CheckBroadcast(of_bounds, draw.shape)));

  const DType wide = dtype == kUint64 ? kUint64 : kInt64;
  ASSIGN_OR_RETURN(const Value low, InDType(bounds[0], wide));
  ASSIGN_OR_RETURN(const Value high, InDType(bounds[1], wide));
  const bool endpoint = call.Get<bool>("endpoint");
  const Value last = endpoint ? high : high - 1;
  Value holds = endpoint ? LessEqual(low, high) : Less(low, high);
  for (const Value& end : {low, last}) {
    if (dtype != wide) holds = holds & Equal(Cast(Cast(end, dtype), wide), end);
  }
  for (const Value& bound : bounds) {
    if (bound.weak || !NoIntegerHoldsBoth(bound.dtype, wide)) continue;
    holds = holds & LessEqual(0, Cast(bound, kInt64));
  }
  RequireTrue(holds, Error(Reason::kValue, "low must be {} high, and {} must hold what is between",
                           endpoint ? "at most" : "below", NameOf(dtype)));

  const auto is_narrow = [](const Value& bound) {
    return bound.weak ? bound.IsHeldBy(kInt32) : Promote(bound.dtype, kInt32) == kInt32;
  };
  const bool is_small = SizeOf(dtype) <= 4 || std::ranges::all_of(bounds, is_narrow);
  return Cast(Below(draw, Cast(last - low, kUint64) + 1, is_small) + Cast(low, kUint64), dtype);
}

// The order of random keys.
Lowered RandomPermutation(const OpCall& call) {
  const DType dtype = call.DTypeOr(kInt64);
  ASSIGN_OR_RETURN(const Draw draw, DrawOf(call, dtype));
  if (draw.shape.empty()) return Error(Reason::kShape, "the shape needs an axis to permute");
  const int64_t length = draw.shape.back();
  if (length > 0) RETURN_IF_ERROR(Scalar(length - 1).ToTensor(dtype).status());
  return Cast(OrderOf(draw.Bits(), length), dtype);
}

// exp(x) for x up to 0, to 11 digits. It is plain arithmetic, because the devices' own exponentials
// differ in their last places.
Value PortableExp(const Value& x) {
  constexpr int kTerms = 9;
  const Value bounded = Maximum(x, -100);
  const Value doublings = Apply(kRound, bounded * std::numbers::log2e);
  const Value rest = bounded - doublings * std::numbers::ln2;
  double coefficient = 1.0 / 362880;  // Of the last term: 1 / 9!
  Value series = FilledLike(rest, coefficient);
  for (int power = kTerms; power > 0; --power) series = series * rest + (coefficient *= power);
  return Apply(kLdexp, series, doublings);
}

// The weights become integers, whose running totals are exact on every device. A draw is the first
// category whose total is above a random number.
Lowered RandomCategorical(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckRankAtLeast(x, 1));
  const int64_t categories = x.shape().back();
  if (categories == 0) return Error(Reason::kValue, "there are no categories to draw from");
  const auto* each = call.Find<Ints>("shape");
  const Shape shape =
      x.layout.WithAxesReplaced(x.rank() - 1, x.rank(), each != nullptr ? *each : Shape()).shape;
  ASSIGN_OR_RETURN(const Draw draw, Draw::Of(call, shape));
  if (x.count() == 0) return Filled(call.emit, {kInt64, shape}, 0);

  const int64_t count = x.count() / categories;
  const Value rows = Reshape(x, {count, categories});
  const auto extreme = [&](Opcode combine) {
    return InDouble(ReduceOver(combine, Widen(rows), {false, true}));
  };
  const Value largest = extreme(kMaximum);
  const bool logits = call.Get<bool>("logits");
  if (logits) {
    RequireTrue(Apply(kIsFinite, largest),
                Error(Reason::kValue, "each row of logits needs a finite one, and no NaN or +inf"));
  } else {
    RequireTrue(Apply(kIsFinite, largest) & Less(0, largest) & LessEqual(0, extreme(kMinimum)),
                Error(Reason::kValue,
                      "each row of weights needs one above 0, and none negative, infinite or NaN"));
  }
  const Value shares = logits ? PortableExp(InDouble(rows) - largest) : InDouble(rows) / largest;
  const int digits = 62 - static_cast<int>(std::bit_width(static_cast<uint64_t>(categories)));
  const Value totals = ScanAlong(kAdd, Cast(shares * std::ldexp(1.0, digits), kInt64), 1);
  const Value targets = HighProduct(Reshape(draw.Bits(), {count, ElementCount(shape) / count}),
                                    Cast(Slice(totals, 1, categories - 1, 1), kUint64));
  return Reshape(Search(Slice(totals, 1, 0, categories - 1), Cast(targets, kInt64), true), shape);
}

}  // namespace

std::vector<Op> RandomOps() {
  using Spec = AttributeSpec;
  const Spec shape = Spec::Required("shape", AttributeType::kInts);
  const Spec seed = Spec::Optional("seed", AttributeType::kScalar);
  const Spec dtype = Spec::Optional("dtype", AttributeType::kDType);
  // The domain of these is that of the result, so the operands are taken as they come.
  const auto making = [](Op op) {
    op.promotes = true;
    return op;
  };
  return {
      making(
          {"random_uniform",
           "Numbers from 0 up to 1, the same for one seed on every device. key may give the seed "
           "as an operand.",
           {"key?"},
           {shape, seed, dtype},
           RandomUniform,
           Domain::kFloat}),
      making({"random_normal",
              "Numbers from the normal distribution with mean 0 and variance 1.",
              {"key?"},
              {shape, seed, dtype},
              RandomNormal,
              Domain::kFloat}),
      making({"random_integers",
              "Integers from low up to high, which is among them only with endpoint.",
              {"low", "high", "key?"},
              {shape, seed, dtype, Spec::Defaulted("endpoint", false)},
              RandomIntegers,
              Domain::kIntegral}),
      making({"random_permutation",
              "The indices of the last axis, in a random order for each row.",
              {"key?"},
              {shape, seed, dtype},
              RandomPermutation,
              Domain::kIntegral}),
      {"random_categorical",
       "For each row of x, one index or a shape of them, drawn by the softmax of the row or, "
       "without logits, in proportion to it.",
       {"x", "key?"},
       {Spec::Optional("shape", AttributeType::kInts), seed, Spec::Defaulted("logits", true)},
       RandomCategorical,
       Domain::kReal},
  };
}

}  // namespace tensord
