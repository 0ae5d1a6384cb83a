// What math.h lacks for real numbers, for host and device.
#pragma once

#include "kernels/core/elements.h"

// The function of math.h for the type T.
#define TENSORD_C_MATH(name, ...)    \
  [](auto... xs) {                   \
    if constexpr (kSame<T, float>) { \
      return name##f(xs...);         \
    } else {                         \
      return name(xs...);            \
    }                                \
  }(__VA_ARGS__)

namespace tensord::real_math {

// CUDA's pow, hypot and logarithms may be off in the last place even where the true result is a
// float, as for 19 ** 3. The functions below find those cases first.

template <NativeFloat T>
inline bool IsProduct(T product, T a, T b) {
  return TENSORD_C_MATH(fma, a, b, -product) == 0;
}

// By square roots and products, as long as none of them rounds. Otherwise 0.
template <NativeFloat T>
inline T ExactPower(T base, T exponent) {
  constexpr T kPastEveryExponent = 1100;
  if (base == 0 || base == 1 || !(TENSORD_C_MATH(fabs, exponent) < kPastEveryExponent)) return 0;
  while (exponent != TENSORD_C_MATH(trunc, exponent)) {
    const T root = TENSORD_C_MATH(sqrt, base);
    if (!IsProduct(base, root, root)) return 0;
    base = root;
    exponent *= 2;
  }
  if (exponent < 0) {
    if (!IsProduct(T{1}, base, 1 / base)) return 0;
    base = 1 / base;
  }
  T power = 1;
  for (auto left = static_cast<int>(TENSORD_C_MATH(fabs, exponent)); left > 0;
       left /= 2, base *= base) {
    if (left % 2 == 1 && !IsProduct(power * base, power, base)) return 0;
    if (left % 2 == 1) power *= base;
    if (left > 1 && !IsProduct(base * base, base, base)) return 0;
  }
  return power;
}

template <NativeFloat T>
inline T Pow(T base, T exponent) {
  const T exact = ExactPower(base, exponent);
  return exact != 0 ? exact : TENSORD_C_MATH(pow, base, exponent);
}

template <NativeFloat T>
inline T Hypot(T a, T b) {
  const T sum = a * a + b * b;
  // Near underflow, what a product has lost cannot be seen.
  const bool is_exact = sum > T(0x1p-60) && sum - a * a == b * b && sum - b * b == a * a &&
                        IsProduct(a * a, a, a) && IsProduct(b * b, b, b);
  return is_exact ? TENSORD_C_MATH(sqrt, sum) : TENSORD_C_MATH(hypot, a, b);
}

// `estimate`, or the whole number beside it if the logarithm of `x` rounds to that.
template <NativeFloat T>
inline T WholeIfPower(T estimate, T base, T x) {
  constexpr T kQuarterUlp = kSame<T, float> ? 0x1p-25 : 0x1p-54;
  const T whole = TENSORD_C_MATH(rint, estimate);
  if (!(TENSORD_C_MATH(fabs, estimate - whole) < T(1e-4))) return estimate;
  const T power = whole < 0 && base != 2 ? 1 / Pow(base, -whole) : Pow(base, whole);
  return TENSORD_C_MATH(fabs, x / power - 1) <= TENSORD_C_MATH(fabs, whole) * kQuarterUlp
             ? whole
             : estimate;
}

template <NativeFloat T>
inline T Log2(T x) {
  return WholeIfPower(TENSORD_C_MATH(log2, x), T{2}, x);
}

template <NativeFloat T>
inline T Log10(T x) {
  return WholeIfPower(TENSORD_C_MATH(log10, x), T{10}, x);
}

// The rest do the work of frexp and ldexp with no call or branch, so that they vectorise.

inline constexpr uint64_t kExponentBits = uint64_t{0x7ff} << 52;

inline bool IsSubnormal(double x) { return fabs(x) < 0x1p-1022; }
inline uint64_t NormalBits(double x) {
  return BitCast<uint64_t>(x * (IsSubnormal(x) ? 0x1p64 : 1));
}

// Of a size from 1 up to 2. Zeros, infinities and NaN stay, and have any exponent.
inline double Significand(double x) {
  const auto scaled = BitCast<double>((NormalBits(x) & ~kExponentBits) | BitCast<uint64_t>(1.0));
  return ((x != 0) & (x * 0 == 0)) ? scaled : x;
}

inline int64_t Exponent(double x) {
  const auto biased = static_cast<int64_t>((NormalBits(x) & kExponentBits) >> 52);
  return biased - (IsSubnormal(x) ? 1023 + 64 : 1023);
}

// x * 2 ** n for any whole n, as three factors that a double holds.
inline double Ldexp(double x, double n) {
  // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
  constexpr double kRounder = 0x1.8p52 + 1023;
  const auto power = [](double k) {
    return BitCast<double>(BitCast<uint64_t>(k + kRounder) << 52);
  };
  n = n < -3000 ? -3000 : (n > 3000 ? 3000 : n);
  const double third = n * (1.0 / 3) + kRounder - kRounder;
  return x * power(third) * power(third) * power(n - 2 * third);
}

}  // namespace tensord::real_math
