// Complex arithmetic in double, for host and device. Special values are the Array API standard's,
// and nothing overflows unless the result does.
#pragma once

#include "kernels/core/elements.h"

namespace tensord::complex_math {

// The largest whole number whose exponential is finite.
inline constexpr double kExpLimit = 709;
inline constexpr double kLogOf2 = 0x1.62e42fefa39efp-1;
inline constexpr double kHalfPi = 0x1.921fb54442d18p+0;

inline bool IsFinite(double x) { return fabs(x) <= 0x1.fffffffffffffp1023; }
inline bool IsInfinite(double x) { return x == x && !IsFinite(x); }
// A NaN's sign may follow how the code was compiled, so no number may depend on it.
inline double SignOf(double x) { return x == x ? copysign(1.0, x) : 1; }
inline double NotANumber() { return BitCast<double>(uint64_t{0x7ff8} << 48); }

inline Complex128 TextbookProduct(Complex128 a, Complex128 b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

inline Complex128 Scaled(Complex128 z, double factor) { return {z.re * factor, z.im * factor}; }

inline Complex128 Product(Complex128 a, Complex128 b) {
  const Complex128 plain = TextbookProduct(a, b);
  if (IsFinite(plain.re) && IsFinite(plain.im)) return plain;
  if (!IsFinite(a.re) || !IsFinite(a.im) || !IsFinite(b.re) || !IsFinite(b.im)) return plain;
  // A term overflowed, which its sum may not.
  const Complex128 small = TextbookProduct(Scaled(a, 0x1p-514), Scaled(b, 0x1p-514));
  const Complex128 safe = Scaled(Scaled(small, 0x1p514), 0x1p514);
  return {IsFinite(plain.re) ? plain.re : safe.re, IsFinite(plain.im) ? plain.im : safe.im};
}

// A power of two that moves `z` away from both ends of the exponent range.
inline double SafeScale(Complex128 z) {
  const double size = fabs(z.re) > fabs(z.im) ? fabs(z.re) : fabs(z.im);
  return size >= 0x1p1022 ? 0.25 : (size < 0x1p-900 ? 0x1p120 : 1);
}

// Smith's method: dividing through by the divisor's larger part avoids squaring it.
inline Complex128 Quotient(Complex128 a, Complex128 b) {
  if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.re)};
  const double undo = SafeScale(b) / SafeScale(a);
  a = Scaled(a, SafeScale(a));
  b = Scaled(b, SafeScale(b));
  if (fabs(b.re) >= fabs(b.im)) {
    const double ratio = b.im / b.re;
    const double divisor = b.re + b.im * ratio;
    return Scaled({(a.re + a.im * ratio) / divisor, (a.im - a.re * ratio) / divisor}, undo);
  }
  const double ratio = b.re / b.im;
  const double divisor = b.im + b.re * ratio;
  return Scaled({(a.re * ratio + a.im) / divisor, (a.im * ratio - a.re) / divisor}, undo);
}

// scale * exp(x) * z for x past kExpLimit, where a small enough part of `z` keeps it finite.
inline Complex128 TimesHugeExp(Complex128 z, double x, double scale) {
  z = Scaled(z, scale * exp(kExpLimit));
  x -= kExpLimit;
  if (x > kExpLimit) {
    z = Scaled(z, exp(kExpLimit));
    x -= kExpLimit;
  }
  return Scaled(z, exp(x));
}

inline Complex128 Exp(Complex128 z) {
  if (z.im == 0) return {exp(z.re), z.im};
  if (IsInfinite(z.re) && !IsFinite(z.im)) {
    return z.re > 0 ? Complex128{z.re, NotANumber()} : Complex128{0, 0};
  }
  const Complex128 unit{cos(z.im), sin(z.im)};
  return z.re > kExpLimit ? TimesHugeExp(unit, z.re, 1) : Scaled(unit, exp(z.re));
}

// (sinh(x) * u, cosh(x) * v)
inline Complex128 SinhCoshTimes(double x, double u, double v) {
  if (fabs(x) > kExpLimit) return TimesHugeExp({x < 0 ? -u : u, v}, fabs(x), 0.5);
  return {sinh(x) * u, cosh(x) * v};
}

inline Complex128 Sinh(Complex128 z) {
  if (z.im == 0) return {sinh(z.re), z.im};
  if (!IsFinite(z.im) && z.re == 0) return {z.re, NotANumber()};
  if (!IsFinite(z.im) && IsInfinite(z.re)) return {fabs(z.re), NotANumber()};
  return SinhCoshTimes(z.re, cos(z.im), sin(z.im));
}

inline Complex128 Cosh(Complex128 z) {
  if (z.im == 0) return {cosh(z.re), z.im * SignOf(z.re)};
  if (!IsFinite(z.im) && z.re == 0) return {NotANumber(), 0};
  if (!IsFinite(z.im) && IsInfinite(z.re)) return {fabs(z.re), NotANumber()};
  const Complex128 swapped = SinhCoshTimes(z.re, sin(z.im), cos(z.im));
  return {swapped.im, swapped.re};
}

// sin, tan, asin and atan are their hyperbolic namesakes with the parts exchanged, and conversely.
inline Complex128 Exchanged(Complex128 z) { return {z.im, z.re}; }

inline Complex128 Sin(Complex128 z) { return Exchanged(Sinh(Exchanged(z))); }

inline Complex128 Cos(Complex128 z) { return Cosh({-z.im, z.re}); }

inline Complex128 Tanh(Complex128 z) {
  if (z.im == 0) return {tanh(z.re), z.im};
  if (IsInfinite(z.re)) return {SignOf(z.re), 0 * SignOf(z.im)};
  if (!IsFinite(z.im)) return {z.re == 0 ? z.re : NotANumber(), NotANumber()};
  const double sine = sin(z.im);
  const double cosine = cos(z.im);
  // Past 22 the real part rounds to 1, and squaring sinh would in time overflow.
  if (fabs(z.re) > 22) return {SignOf(z.re), 4 * sine * cosine * exp(-2 * fabs(z.re))};
  const double hyperbolic = sinh(z.re);
  const double divisor = hyperbolic * hyperbolic + cosine * cosine;
  return {hyperbolic * cosh(z.re) / divisor, sine * cosine / divisor};
}

inline Complex128 Tan(Complex128 z) { return Exchanged(Tanh(Exchanged(z))); }

inline Complex128 Expm1(Complex128 z) {
  if (z.im == 0) return {z.re == 0 ? 0 : expm1(z.re), z.im};
  const Complex128 power = Exp(z);
  if (!(fabs(z.re) < 1)) return {power.re - 1, power.im};
  const double half_sine = sin(z.im / 2);
  return {expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, power.im};
}

inline Complex128 Sign(Complex128 z) {
  if (z.re == 0 && z.im == 0) return {0, 0};
  if (IsInfinite(z.re) && IsFinite(z.im)) return {SignOf(z.re), 0};
  if (IsInfinite(z.im) && IsFinite(z.re)) return {0, SignOf(z.im)};
  z = Scaled(z, SafeScale(z));
  const double size = hypot(z.re, z.im);
  return {z.re / size, z.im / size};
}

inline Complex128 Sqrt(Complex128 z) {
  if (IsInfinite(z.im)) return {fabs(z.im), z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const double scale = SafeScale(z);
  const double root = sqrt((fabs(z.re * scale) + hypot(z.re * scale, z.im * scale)) / 2);
  const double larger = root / sqrt(scale);
  const double smaller = fabs(z.im) / (2 * larger);
  if (z.re >= 0) return {larger, smaller * SignOf(z.im)};
  return {smaller, larger * SignOf(z.im)};
}

inline Complex128 Log(Complex128 z) {
  const double angle = atan2(z.im, z.re);
  const double scale = SafeScale(z);
  const double size = hypot(z.re * scale, z.im * scale);
  if (!(size > 0.7 && size < 1.7)) return {log(size) - log(scale), angle};
  // Near the unit circle, rounding the size would lose all of its logarithm.
  const Complex128 sorted = fabs(z.re) > fabs(z.im) ? z : Exchanged(z);
  return {log1p((sorted.re - 1) * (sorted.re + 1) + sorted.im * sorted.im) / 2, angle};
}

inline Complex128 Log2(Complex128 z) { return Scaled(Log(z), 1 / kLogOf2); }
inline Complex128 Log10(Complex128 z) { return Scaled(Log(z), 0x1.bcb7b1526e50ep-2); }

inline Complex128 Log1p(Complex128 z) {
  if (!(fabs(z.re) < 0.5 && fabs(z.im) < 0.5)) return Log({1 + z.re, z.im});
  if (z.im == 0) return {log1p(z.re), z.im};
  return {log1p(z.re * (2 + z.re) + z.im * z.im) / 2, atan2(z.im, 1 + z.re)};
}

inline Complex128 Pow(Complex128 base, Complex128 exponent) {
  if (exponent.re == 0 && exponent.im == 0) return {1, 0};
  if (base.re == 0 && base.im == 0) {
    return exponent.re > 0 ? Complex128{0, 0} : Complex128{NotANumber(), NotANumber()};
  }
  if (exponent.im != 0 || !(fabs(exponent.re) < 100) || exponent.re != trunc(exponent.re)) {
    return Exp(Product(exponent, Log(base)));
  }
  // A small whole power is multiplied out, so that 1j ** 2 is exactly -1.
  if (exponent.re < 0) base = Quotient({1, 0}, base);
  auto left = static_cast<int>(fabs(exponent.re));
  for (; left % 2 == 0; left /= 2) base = Product(base, base);
  Complex128 power = base;
  while ((left /= 2) > 0) {
    base = Product(base, base);
    if (left % 2 == 1) power = Product(power, base);
  }
  return power;
}

// So large that adding 1 changes nothing.
inline bool IsHuge(Complex128 z) { return fabs(z.re) > 0x1p60 || fabs(z.im) > 0x1p60; }

// Kahan's formulas, whose two roots put the branch cuts in their places.
inline Complex128 Asin(Complex128 z) {
  if (IsHuge(z)) return {atan2(z.re, fabs(z.im)), (Log(z).re + kLogOf2) * SignOf(z.im)};
  if (z.re == 0) return {z.re, asinh(z.im)};
  const Complex128 a = Sqrt({1 - z.re, -z.im});
  const Complex128 b = Sqrt({1 + z.re, z.im});
  return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}

inline Complex128 Acos(Complex128 z) {
  if (IsHuge(z)) return {atan2(fabs(z.im), z.re), -(Log(z).re + kLogOf2) * SignOf(z.im)};
  if (z.re == 0) return {kHalfPi, -asinh(z.im)};
  const Complex128 a = Sqrt({1 - z.re, -z.im});
  const Complex128 b = Sqrt({1 + z.re, z.im});
  return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

inline Complex128 Asinh(Complex128 z) { return Exchanged(Asin(Exchanged(z))); }

inline Complex128 Acosh(Complex128 z) {
  const Complex128 turned = Acos(z);
  return {fabs(turned.im), turned.re * SignOf(z.im)};
}

inline Complex128 Atanh(Complex128 z) {
  if (z.re == 0) return {z.re, atan(z.im)};
  const double x = fabs(z.re);
  const double y = z.im;
  if (IsHuge(z) && (x == x || IsInfinite(y))) {
    const double re = IsInfinite(x) || IsInfinite(y) ? 0 : Quotient({1, 0}, {x, y}).re;
    return {re * SignOf(z.re), y == y ? kHalfPi * SignOf(y) : y};
  }
  const double re = x == 1 && fabs(y) < 0x1p-60 ? (kLogOf2 - log(fabs(y))) / 2
                                                : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  return {re * SignOf(z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

inline Complex128 Atan(Complex128 z) { return Exchanged(Atanh(Exchanged(z))); }

}  // namespace tensord::complex_math
