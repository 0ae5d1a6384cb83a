// What each opcode computes for one element, written once for host and device.
//
// An opcode is a struct with an `Of` overload per type it defines. `Apply` adds the rest: half
// types go through float and complex64 through complex128, rounded once.
#pragma once

#include "kernels/core/complex_math.h"
#include "kernels/core/elements.h"

// Calls X with the name of each struct below.
#define TENSORD_MATH_OPCODES(X) \
  X(Add) X(Subtract) X(Multiply) X(Divide) X(Sin) X(Cos) X(Exp) X(Tanh)

namespace tensord::math {

template <class T>
concept Real = Integer<T> || NativeFloat<T>;

// Integers are computed unsigned and at least as wide as int, where overflow wraps.
template <Real T>
inline auto Wrapping(T x) {
  if constexpr (NativeFloat<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<uint64_t>(x);
  } else {
    return static_cast<uint32_t>(x);
  }
}

struct Add {
  static bool Of(bool a, bool b) { return a | b; }
  template <Real T>
  static T Of(T a, T b) {
    return static_cast<T>(Wrapping(a) + Wrapping(b));
  }
  template <ComplexFloat T>
  static T Of(T a, T b) {
    return {a.re + b.re, a.im + b.im};
  }
};

struct Subtract {
  template <Real T>
  static T Of(T a, T b) {
    return static_cast<T>(Wrapping(a) - Wrapping(b));
  }
  template <ComplexFloat T>
  static T Of(T a, T b) {
    return {a.re - b.re, a.im - b.im};
  }
};

struct Multiply {
  static bool Of(bool a, bool b) { return a & b; }
  template <Real T>
  static T Of(T a, T b) {
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  }
  // Products of floats are exact in double, and cannot overflow it.
  static Complex64 Of(Complex64 a, Complex64 b) {
    return CastTo<Complex64>(complex_math::TextbookProduct({a.re, a.im}, {b.re, b.im}));
  }
  static Complex128 Of(Complex128 a, Complex128 b) { return complex_math::Product(a, b); }
};

struct Divide {
  static float Of(float a, float b) { return a / b; }
  static double Of(double a, double b) { return a / b; }
  static Complex128 Of(Complex128 a, Complex128 b) { return complex_math::Quotient(a, b); }
};

struct Sin {
  static float Of(float x) { return sinf(x); }
  static double Of(double x) { return sin(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Sin(z); }
};

struct Cos {
  static float Of(float x) { return cosf(x); }
  static double Of(double x) { return cos(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Cos(z); }
};

struct Exp {
  static float Of(float x) { return expf(x); }
  static double Of(double x) { return exp(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Exp(z); }
};

struct Tanh {
  static float Of(float x) { return tanhf(x); }
  static double Of(double x) { return tanh(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Tanh(z); }
};

// Whether `Fn` has an overload for these very types.
template <class Fn, class T, class... Rest>
concept Defines = requires(T x, Rest... rest) {
  { Fn::Of(x, rest...) } -> OneOf<T>;
};

template <class Fn, class T, class... Rest>
inline T Apply(T x, Rest... rest) {
  if constexpr (Defines<Fn, T, Rest...>) {
    return Fn::Of(x, rest...);
  } else if constexpr (HalfFloat<T>) {
    return Narrow<T>(Fn::Of(Widen(x), Widen(rest)...));
  } else {
    static_assert(kSame<T, Complex64>);
    return CastTo<T>(Fn::Of(CastTo<Complex128>(x), CastTo<Complex128>(rest)...));
  }
}

}  // namespace tensord::math
