// What sums, means, variances, norms and softmax are made of. Each is right wherever its result
// fits, however large, small or close together the elements are. Reduced axes keep an extent of 1.
//
// Sums are taken in double, which has the range for the squares of narrower floats. Where the first
// sums show that range or digits have run out, they are taken again with more care.
#pragma once

#include "kernels/core/scalar.h"
#include "kernels/ops/along.h"

namespace tensord {

// Integers and bools give float64.
inline DType FloatFor(DType dtype) { return IsInexact(dtype) ? dtype : DType::kFloat64; }

// For a statistic that has no value over no elements.
absl::Status CheckNotEmpty(const Value& x, const Axes& axes);

// In the narrower of int32 and int64 that is sure to hold it.
Value CountTrueOver(const Value& mask, const Axes& axes);

// Whether a NaN spoils a result, or is left out of it.
enum class Nans { kSpoil, kSkip };

// `x` with `number` in place of each NaN.
Value WithoutNans(const Value& x, const Scalar& number);
// How many elements are not NaN, as float64.
Value CountNumbers(const Value& x, const Axes& axes);

// Of any dtype. That of half types is a float32.
Value SumOver(const Value& given, const Axes& axes);

// As float64 or complex128.
Value MeanOver(const Value& given, const Axes& axes, Nans nans = Nans::kSpoil);

// Of elements that have been multiplied by a power of two, to keep their squares in range. All are
// in double.
struct Squares {
  Value scale;
  // The scaled elements, less their mean if they are centred.
  Value deviations;
  // Of the squares of their sizes.
  Value sum;
};

enum class Centring {
  kNone,
  // The mean is exact enough for the sum, in which its error is squared.
  kForTheSum,
  kForEachDeviation,
};

// `epsilon` times the square of the scale stays finite. Squares may underflow only beside that.
Squares SquaresOver(const Value& given, const Axes& axes, Centring centring, double epsilon = 0,
                    Nans nans = Nans::kSpoil);

// The vector norm of any order, in a real dtype that holds it.
Value NormOver(const Value& given, const Axes& axes, double order);

// log(sum(exp(x))) is `largest` plus LogOfSum().
struct Exponentials {
  // Of real numbers, computed in the float `dtype`.
  Exponentials(const Value& given, const Axes& axes, DType dtype);

  // Of the powers, with none of them lost beside the largest, which is 1.
  Value LogOfSum() const;

  const Axes& axes;
  Value largest;
  // x - largest, and its exponential.
  Value shifted;
  Value powers;
};

}  // namespace tensord
