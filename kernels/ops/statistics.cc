#include "kernels/ops/statistics.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"

namespace tensord {
namespace {

using enum Opcode;

bool IsNarrowFloat(DType dtype) { return IsInexact(dtype) && PartOf(dtype) != DType::kFloat64; }

// float64 may round these, and so lose the differences between them.
bool IsWideInteger(DType dtype) { return IsInteger(dtype) && SizeOf(dtype) == 8; }

// high - low, rounded only once it has been taken.
Value Distance(const Value& low, const Value& high) {
  return InDouble(Cast(high - low, DType::kUint64));
}

Value Times(const Value& x, const ValueOrNumber& real) {
  return PartByPart(x, [&](const Value& part) { return part * real; });
}

Value Over(const Value& x, const ValueOrNumber& real) {
  return PartByPart(x, [&](const Value& part) { return part / real; });
}

Value SquaredSize(const Value& x) {
  if (!IsComplex(x.dtype)) return x * x;
  return SquaredSize(RealPart(x)) + SquaredSize(ImaginaryPart(x));
}

// The elements that a statistic is taken of.
class Sample {
 public:
  Sample(const Value& x, const Axes& axes, Nans nans)
      : x_(x), axes_(axes), skips_(nans == Nans::kSkip && IsInexact(x.dtype)) {}

  // With 0 in place of the terms of those that are left out.
  Value Only(const Value& terms) const { return skips_ ? Where(Equal(x_, x_), terms, 0) : terms; }

  // A function of their count, as float64. It is a constant unless some may be left out.
  Value OfCount(const auto& function) const {
    if (skips_) return function(CountNumbers(x_, axes_));
    const auto count = static_cast<double>(CountOver(x_.shape(), axes_));
    return Filled(*x_.emit, {DType::kFloat64, {}}, function(count));
  }
  Value Count() const { return OfCount(std::identity()); }

 private:
  const Value& x_;
  const Axes& axes_;
  bool skips_;
};

// Of narrow floats, in one pass. The sum of the squares less the share of the mean cancels, but
// double has the digits to spare unless the mean is a thousand deviations away from 0.
Squares CentredNarrowSquares(const Value& x, const Axes& axes, const Sample& sample) {
  const Value sums = ReduceOver(kAdd, Apply(kMakeComplex, x, x * x), axes);
  const Value mean = RealPart(sums) / sample.Count();
  const Value sum = ImaginaryPart(sums) - RealPart(sums) * mean;
  const Value again = Less(sum * 0x1p20, ImaginaryPart(sums));
  const Value deviations = sample.Only(x - mean);
  return {FilledLike(sum, 1), deviations,
          Where(again, MaskedSumOver(again, deviations * deviations, axes), sum)};
}

// big * sum((abs(x) / big) ** order) ** (1 / order), where `big` gives the largest term.
Value PowerNorm(const Value& x, const Axes& axes, double order) {
  const auto norm_of = [&](const Value& size) {
    return Apply(kPow, ReduceOver(kAdd, InDouble(Apply(kPow, size, order)), axes), 1 / order);
  };
  // A low power makes much of a ratio that underflows. Below a tenth, no power can overflow.
  const Value terms = order < 1 ? InDouble(x) : x;
  const Value size = Apply(kAbs, terms);
  if (std::abs(order) < 0.1) return norm_of(size);
  const Value extreme = ReduceOver(order > 0 ? kMaximum : kMinimum, size, axes);
  const double most = size.dtype == DType::kFloat32 ? FLT_MAX : DBL_MAX;
  const Value big = Where(Equal(extreme, 0), 1, Minimum(extreme, most));
  Value ratio = size / big;
  // A finite complex number can have a size that overflows.
  if (IsComplex(x.dtype)) {
    ratio = Where(Apply(kIsFinite, size), ratio, Apply(kAbs, Over(terms, big)));
  }
  return norm_of(ratio) * InDouble(big);
}

}  // namespace

absl::Status CheckNotEmpty(const Value& x, const Axes& axes) {
  if (CountOver(x.shape(), axes) > 0) return absl::OkStatus();
  return Error(Reason::kValue, "has no value over no elements, and the shape is {}",
               ToString(x.shape()));
}

Value CountTrueOver(const Value& mask, const Axes& axes) {
  const bool is_short = CountOver(mask.shape(), axes) <= INT32_MAX;
  return ReduceOver(kAdd, Cast(mask, is_short ? DType::kInt32 : DType::kInt64), axes);
}

Value WithoutNans(const Value& x, const Scalar& number) {
  return IsInexact(x.dtype) ? Where(Equal(x, x), x, number) : x;
}

Value CountNumbers(const Value& x, const Axes& axes) {
  return InDouble(CountTrueOver(Equal(x, x), axes));
}

// In the elements' own width, which is faster than double.
Value SumOver(const Value& given, const Axes& axes) {
  const Value x = Widen(given);
  Value sum = ReduceOver(kAdd, x, axes);
  // No count of float16 overflows a float32.
  if (!IsInexact(x.dtype) || given.dtype == DType::kFloat16) return sum;
  const Value scaled = MaskedSumOver(Apply(kNot, Apply(kIsFinite, sum)), Times(x, 0x1p-64), axes);
  const auto finite = [](const Value& first, const Value& second) {
    return Where(Apply(kIsFinite, first), first, second * 0x1p64);
  };
  if (!IsComplex(x.dtype)) return finite(sum, scaled);
  return Apply(kMakeComplex, finite(RealPart(sum), RealPart(scaled)),
               finite(ImaginaryPart(sum), ImaginaryPart(scaled)));
}

Value MeanOver(const Value& given, const Axes& axes, Nans nans) {
  const Sample sample(given, axes, nans);
  const Value x = sample.Only(given);
  Value mean = Over(ReduceOver(kAdd, InDouble(x), axes), sample.Count());
  if (PartOf(x.dtype) != DType::kFloat64) return mean;
  const Value again = Apply(kNot, Apply(kIsFinite, mean));
  const Value scaled_count = sample.OfCount([](const auto& count) { return count * 0x1p-64; });
  return Where(again, Over(MaskedSumOver(again, Times(x, 0x1p-64), axes), scaled_count), mean);
}

// In two passes. The second time round, a third corrects the mean by that of the deviations from
// it.
Squares SquaresOver(const Value& given, const Axes& axes, Centring centring, double epsilon,
                    Nans nans) {
  const Sample sample(given, axes, nans);
  const bool centred = centring != Centring::kNone;
  const Value x = centred && IsWideInteger(given.dtype)
                      ? Distance(ReduceOver(kMinimum, given, axes), given)
                      : InDouble(sample.Only(given));
  const bool is_narrow = IsNarrowFloat(given.dtype);
  if (is_narrow && centred && !IsComplex(x.dtype)) return CentredNarrowSquares(x, axes, sample);
  const Value count = sample.Count();
  const Value mean = Over(ReduceOver(kAdd, x, axes), count);
  const Value unscaled = centred ? sample.Only(x - mean) : x;
  const Value sum = ReduceOver(kAdd, SquaredSize(unscaled), axes);
  if (is_narrow) return {FilledLike(sum, 1), unscaled, sum};

  const Value size = centred ? sum + SquaredSize(mean) : sum;
  const double up = std::exp2(std::clamp(std::floor(500 - std::log2(epsilon) / 2), 0.0, 600.0));
  const Value scale =
      Where(Less(size, 0x1p-700), up, Where(Less(size, 0x1p900), FilledLike(size, 1), 0x1p-600));
  Value again = NotEqual(scale, 1);
  Value deviations = Times(x, scale);
  if (centred) {
    // The mean's rounding error shows where the elements are this many deviations away from 0.
    const double far = centring == Centring::kForTheSum ? 0x1p20 : 4;
    const Value factor = sample.OfCount([&](const auto& n) { return far * far / n + 1; });
    again = again | Less(sum * factor, size);
    const auto mean_again = [&] { return Over(MaskedSumOver(again, deviations, axes), count); };
    deviations = sample.Only(deviations - Where(again, mean_again(), mean));
    deviations = sample.Only(deviations - mean_again());
  }
  return {scale, deviations,
          Where(again, MaskedSumOver(again, SquaredSize(deviations), axes), sum)};
}

Value NormOver(const Value& given, const Axes& axes, double order) {
  if (order == 2) {
    const Squares squares = SquaresOver(given, axes, Centring::kNone);
    return Apply(kSqrt, squares.sum) / squares.scale;
  }
  const Value x = IsInexact(given.dtype) ? Widen(given) : InDouble(given);
  const Value size = Apply(kAbs, x);
  if (order == 0) return ReduceOver(kAdd, Cast(NotEqual(x, 0), DType::kFloat64), axes);
  if (order == 1 || size.count() == 0) return ReduceOver(kAdd, size, axes);
  if (std::isinf(order)) return ReduceOver(order > 0 ? kMaximum : kMinimum, size, axes);
  return PowerNorm(x, axes, order);
}

Exponentials::Exponentials(const Value& given, const Axes& axes, DType dtype) : axes(axes) {
  const bool is_wide = IsWideInteger(given.dtype);
  const Value x = is_wide ? given : Cast(given, dtype);
  const Value most = ReduceOver(kMaximum, x, axes);
  largest = Cast(most, dtype);
  shifted = is_wide ? 0 - Distance(x, most) : x - most;
  powers = Apply(kExp, shifted);
}

// The ones and the smaller powers are summed apart, in one pass, as the parts of a complex number.
Value Exponentials::LogOfSum() const {
  const Value ones = Apply(kFloor, powers);
  const Value sums = ReduceOver(kAdd, Apply(kMakeComplex, ones, powers - ones), axes);
  return Apply(kLog1p, RealPart(sums) - 1 + ImaginaryPart(sums));
}

}  // namespace tensord
