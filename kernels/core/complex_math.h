// Complex arithmetic in double, for host and device. Special values are the Array API standard's,
// and nothing overflows unless the result does.
#pragma once

#include "kernels/core/elements.h"

namespace tensord::complex_math {

// The largest whole number whose exponential is finite.
inline constexpr double kExpLimit = 709;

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
  if (!IsFinite(z.im) && (z.re == 0 || IsInfinite(z.re))) return {z.re, NotANumber()};
  return SinhCoshTimes(z.re, cos(z.im), sin(z.im));
}

inline Complex128 Cosh(Complex128 z) {
  if (z.im == 0) return {cosh(z.re), z.im * SignOf(z.re)};
  if (!IsFinite(z.im) && z.re == 0) return {NotANumber(), 0};
  if (!IsFinite(z.im) && IsInfinite(z.re)) return {fabs(z.re), NotANumber()};
  const Complex128 swapped = SinhCoshTimes(z.re, sin(z.im), cos(z.im));
  return {swapped.im, swapped.re};
}

inline Complex128 Sin(Complex128 z) {
  const Complex128 turned = Sinh({-z.im, z.re});
  return {turned.im, -turned.re};
}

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

}  // namespace tensord::complex_math
