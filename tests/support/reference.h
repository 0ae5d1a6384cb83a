// Numbers in long double, which holds every value of every dtype. None of this uses the server's
// own conversions or math.
#pragma once

#include <complex>
#include <random>
#include <vector>

#include <gtest/gtest.h>

#include "kernels/core/tensor.h"

namespace tensord::testing {

using Number = std::complex<long double>;
using Numbers = std::vector<Number>;

inline constexpr long double kInf = std::numeric_limits<long double>::infinity();
inline constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();

// What `cast` makes of a value of the dtype `from`.
Number ReferenceCast(Number x, DType from, DType to);

// Rounds floats. Integers must fit.
Tensor MakeTensor(DType dtype, const Shape& shape, const Numbers& values);
Tensor MakeTensor(DType dtype, const Numbers& values);

// Any bits at all, so every exponent is as likely as any other, and there are NaNs.
Tensor RandomBits(DType dtype, const Shape& shape, std::mt19937_64& random);
// Sizes of at most 4, or 100 for integers.
Tensor RandomModerate(DType dtype, const Shape& shape, std::mt19937_64& random);
// All 65,536 of a half type.
Tensor EveryValue(DType dtype);
// The extremes of the dtype, and values at which casts to other dtypes overflow or tie.
Numbers EdgeValues(DType dtype);

Numbers ValuesOf(const Tensor& tensor);

// In units in the last place of the larger part. Infinite if only one of the two is NaN or
// overflows.
long double UlpError(Number actual, Number exact, DType dtype);

// The same dtype, shape and values. Zeros differ by their sign, and any NaN equals any other.
::testing::AssertionResult Same(const Tensor& actual, const Tensor& expected);

// Each element is within `ulps` of `exact`.
::testing::AssertionResult Near(const Tensor& actual, const Numbers& exact, double ulps);

}  // namespace tensord::testing
