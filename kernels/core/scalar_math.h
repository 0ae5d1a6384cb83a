// What each opcode computes for one element, written once for host and device.
//
// An opcode is a struct with an `Of` overload per type it defines. `Apply` adds the rest: half
// types go through float and complex64 through complex128, rounded once.
#pragma once

#include "kernels/core/complex_math.h"
#include "kernels/core/elements.h"
#include "kernels/core/real_math.h"

// These call X with the name of each struct below. On real numbers, a light opcode is a few
// instructions that a compiler can vectorise.
// clang-format off
#define TENSORD_LIGHT_OPCODES(X)                                                               \
  X(Add) X(Subtract) X(Multiply) X(Divide) X(Negative) X(Abs) X(Sign) X(Sqrt) X(Maximum)       \
  X(Minimum) X(Equal) X(NotEqual) X(Less) X(LessEqual) X(And) X(Or) X(Xor) X(Not) X(ShiftLeft) \
  X(ShiftRight) X(Floor) X(Ceil) X(Trunc) X(Round) X(CopySign) X(SignBit) X(NextAfter)         \
  X(IsFinite) X(IsInfinite) X(RealPart) X(ImaginaryPart) X(MakeComplex) X(OrderKey) X(Join)    \
  X(LowHalf) X(RandomBits) X(Significand) X(Exponent) X(Ldexp)
#define TENSORD_HEAVY_OPCODES(X)                                                               \
  X(FloorDivide) X(Remainder) X(Fmod) X(Pow) X(Hypot) X(Atan2) X(Sin) X(Cos) X(Tan) X(Asin)    \
  X(Acos) X(Atan) X(Sinh) X(Cosh) X(Tanh) X(Asinh) X(Acosh) X(Atanh) X(Exp) X(Expm1) X(Log)    \
  X(Log1p) X(Log2) X(Log10) X(Erf) X(Gelu) X(Cbrt) X(Exp2) X(Erfc) X(Lgamma)
// clang-format on
#define TENSORD_MATH_OPCODES(X) TENSORD_LIGHT_OPCODES(X) TENSORD_HEAVY_OPCODES(X)

namespace tensord::math {

template <class T>
concept Bool = kSame<T, bool>;
template <class T>
concept Real = Integer<T> || NativeFloat<T>;
template <class T>
concept Ordered = Real<T> || Bool<T>;
template <class T>
concept Bits = Integer<T> || Bool<T>;

template <class T>
inline constexpr BitsOf<T> kTopBit = BitsOf<T>{1} << (8 * sizeof(T) - 1);

// Integers are computed unsigned and at least as wide as int, where overflow wraps.
template <Real T>
inline auto Wrapping(T x) {
  return static_cast<Either<NativeFloat<T>, T, Either<sizeof(T) == 8, uint64_t, uint32_t>>>(x);
}

template <Real T>
inline bool IsNegative(T x) {
  if constexpr (SignedInteger<T> || NativeFloat<T>) return x < 0;
  return false;
}

template <Ordered T>
inline bool IsNan(T x) {
  if constexpr (NativeFloat<T>) return x != x;
  return false;
}

// One overload a line reads as the table that it is.
// clang-format off
struct Add {
  template <Bool T> static T Of(T a, T b) { return a | b; }
  template <Real T> static T Of(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); }
  template <ComplexFloat T> static T Of(T a, T b) { return {a.re + b.re, a.im + b.im}; }
};

struct Subtract {
  template <Real T> static T Of(T a, T b) { return static_cast<T>(Wrapping(a) - Wrapping(b)); }
  template <ComplexFloat T> static T Of(T a, T b) { return {a.re - b.re, a.im - b.im}; }
};

struct Multiply {
  template <Bool T> static T Of(T a, T b) { return a & b; }
  template <Real T> static T Of(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); }
  // Products of floats are exact in double, and cannot overflow it.
  static Complex64 Of(Complex64 a, Complex64 b) {
    return CastTo<Complex64>(complex_math::TextbookProduct({a.re, a.im}, {b.re, b.im}));
  }
  static Complex128 Of(Complex128 a, Complex128 b) { return complex_math::Product(a, b); }
};

struct Divide {
  template <NativeFloat T> static T Of(T a, T b) { return a / b; }
  static Complex128 Of(Complex128 a, Complex128 b) { return complex_math::Quotient(a, b); }
};

struct Negative {
  template <Real T> static T Of(T x) { return static_cast<T>(-Wrapping(x)); }
  template <ComplexFloat T> static T Of(T z) { return {-z.re, -z.im}; }
};

struct Abs {
  template <Integer T> static T Of(T x) { return IsNegative(x) ? Negative::Of(x) : x; }
  template <NativeFloat T> static T Of(T x) { return TENSORD_C_MATH(fabs, x); }
  static double Of(Complex128 z) { return real_math::Hypot(z.re, z.im); }
};

struct Sign {
  template <Real T> static T Of(T x) { return x > 0 ? 1 : IsNegative(x) ? T(-1) : x == 0 ? 0 : x; }
  static Complex128 Of(Complex128 z) { return complex_math::Sign(z); }
};

struct Maximum {
  template <Ordered T> static T Of(T a, T b) { return ((a > b) | IsNan(a)) ? a : b; }
};

struct Minimum {
  template <Ordered T> static T Of(T a, T b) { return ((a < b) | IsNan(a)) ? a : b; }
};

struct Equal {
  template <Ordered T> static bool Of(T a, T b) { return a == b; }
  template <ComplexFloat T> static bool Of(T a, T b) { return (a.re == b.re) & (a.im == b.im); }
};

struct NotEqual {
  template <Ordered T> static bool Of(T a, T b) { return a != b; }
  template <ComplexFloat T> static bool Of(T a, T b) { return !Equal::Of(a, b); }
};

struct Less { template <Ordered T> static bool Of(T a, T b) { return a < b; } };
struct LessEqual { template <Ordered T> static bool Of(T a, T b) { return a <= b; } };

struct And { template <Bits T> static T Of(T a, T b) { return a & b; } };
struct Or { template <Bits T> static T Of(T a, T b) { return a | b; } };
struct Xor { template <Bits T> static T Of(T a, T b) { return a ^ b; } };

struct Not {
  template <Bool T> static T Of(T x) { return !x; }
  template <Integer T> static T Of(T x) { return static_cast<T>(~x); }
};

struct SignBit {
  template <RealFloat T> static bool Of(T x) { return BitCast<BitsOf<T>>(x) >= kTopBit<T>; }
};

struct IsFinite {
  template <NativeFloat T> static bool Of(T x) { return x * 0 == 0; }
  template <ComplexFloat T> static bool Of(T z) { return z.re * 0 + z.im * 0 == 0; }
};

struct IsInfinite {
  template <NativeFloat T> static bool Of(T x) { return (x * 0 != 0) & !IsNan(x); }
  template <ComplexFloat T> static bool Of(T z) { return Of(z.re) || Of(z.im); }
};

struct RealPart { template <NativeFloat T> static T Of(Complex<T> z) { return z.re; } };
struct ImaginaryPart { template <NativeFloat T> static T Of(Complex<T> z) { return z.im; } };
struct MakeComplex { template <NativeFloat T> static Complex<T> Of(T a, T b) { return {a, b}; } };

struct Log2 {
  template <NativeFloat T> static T Of(T x) { return real_math::Log2(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Log2(z); }
};

struct Log10 {
  template <NativeFloat T> static T Of(T x) { return real_math::Log10(x); }
  static Complex128 Of(Complex128 z) { return complex_math::Log10(z); }
};

// x is Significand(x) * 2 ** Exponent(x), which Ldexp puts together again.
struct Significand { template <OneOf<double> T> static T Of(T x) { return real_math::Significand(x); } };
struct Exponent { template <OneOf<double> T> static int64_t Of(T x) { return real_math::Exponent(x); } };
struct Ldexp { template <OneOf<double> T> static T Of(T x, T n) { return real_math::Ldexp(x, n); } };

#define TENSORD_UNARY(Name, name) \
  struct Name { template <NativeFloat T> static T Of(T x) { return TENSORD_C_MATH(name, x); } };
#define TENSORD_BINARY(Name, name)                                                        \
  struct Name {                                                                           \
    template <NativeFloat T> static T Of(T a, T b) { return TENSORD_C_MATH(name, a, b); } \
  };
#define TENSORD_ALSO_COMPLEX(Name, name)                                          \
  struct Name {                                                                   \
    template <NativeFloat T> static T Of(T x) { return TENSORD_C_MATH(name, x); } \
    static Complex128 Of(Complex128 z) { return complex_math::Name(z); }          \
  };
// clang-format on

TENSORD_UNARY(Floor, floor)
TENSORD_UNARY(Ceil, ceil)
TENSORD_UNARY(Trunc, trunc)
TENSORD_UNARY(Round, rint)
TENSORD_UNARY(Erf, erf)
TENSORD_UNARY(Erfc, erfc)
TENSORD_UNARY(Cbrt, cbrt)
TENSORD_UNARY(Exp2, exp2)
TENSORD_BINARY(Fmod, fmod)
TENSORD_BINARY(Atan2, atan2)
TENSORD_ALSO_COMPLEX(Sqrt, sqrt)
TENSORD_ALSO_COMPLEX(Sin, sin)
TENSORD_ALSO_COMPLEX(Cos, cos)
TENSORD_ALSO_COMPLEX(Tan, tan)
TENSORD_ALSO_COMPLEX(Asin, asin)
TENSORD_ALSO_COMPLEX(Acos, acos)
TENSORD_ALSO_COMPLEX(Atan, atan)
TENSORD_ALSO_COMPLEX(Sinh, sinh)
TENSORD_ALSO_COMPLEX(Cosh, cosh)
TENSORD_ALSO_COMPLEX(Tanh, tanh)
TENSORD_ALSO_COMPLEX(Asinh, asinh)
TENSORD_ALSO_COMPLEX(Acosh, acosh)
TENSORD_ALSO_COMPLEX(Atanh, atanh)
TENSORD_ALSO_COMPLEX(Exp, exp)
TENSORD_ALSO_COMPLEX(Expm1, expm1)
TENSORD_ALSO_COMPLEX(Log, log)
TENSORD_ALSO_COMPLEX(Log1p, log1p)
#undef TENSORD_UNARY
#undef TENSORD_BINARY
#undef TENSORD_ALSO_COMPLEX

struct CopySign {
  template <RealFloat T>
  static T Of(T x, T sign) {
    using Word = BitsOf<T>;
    return BitCast<T>(
        static_cast<Word>((BitCast<Word>(x) & ~kTopBit<T>) | (BitCast<Word>(sign) & kTopBit<T>)));
  }
};

struct ShiftLeft {
  template <Integer T>
  static T Of(T x, T count) {
    constexpr unsigned kWidth = 8 * sizeof(T);
    return Wrapping(count) < kWidth ? static_cast<T>(Wrapping(x) << (count & (kWidth - 1))) : 0;
  }
};

struct ShiftRight {
  template <Integer T>
  static T Of(T x, T count) {
    constexpr unsigned kWidth = 8 * sizeof(T);
    const T beyond = IsNegative(x) ? T(-1) : 0;
    return Wrapping(count) < kWidth ? static_cast<T>(x >> (count & (kWidth - 1))) : beyond;
  }
};

struct Remainder {
  template <Integer T>
  static T Of(T a, T b) {
    if (b == 0 || (IsNegative(b) && b == T(-1))) return 0;
    const auto rest = static_cast<T>(a % b);
    return rest != 0 && IsNegative(rest) != IsNegative(b) ? static_cast<T>(rest + b) : rest;
  }
};

struct FloorDivide {
  template <Integer T>
  static T Of(T a, T b) {
    if (b == 0) return 0;
    if (IsNegative(b) && b == T(-1)) return Negative::Of(a);
    return static_cast<T>(a / b - (a % b != 0 && IsNegative(a) != IsNegative(b) ? 1 : 0));
  }
};

// Here and in Pow, the C library forgets its special cases if the other operand is a signalling
// NaN.
struct Hypot {
  template <NativeFloat T>
  static T Of(T a, T b) {
    if (IsInfinite::Of(a) || IsInfinite::Of(b)) return Abs::Of(IsNan(a) || IsFinite::Of(a) ? b : a);
    return real_math::Hypot(a, b);
  }
};

// The host's plain lgamma writes a global variable.
struct Lgamma {
  template <NativeFloat T>
  static T Of(T x) {
#ifdef __CUDACC_RTC__
    return TENSORD_C_MATH(lgamma, x);
#else
    int sign = 0;
    return static_cast<T>(lgamma_r(x, &sign));
#endif
  }
};

// With erfc, since 1 + erf cancels on the left. At -inf it is 0 and not NaN.
struct Gelu {
  static constexpr double kLowest = -1e30;
  static constexpr double kScale = -0.70710678118654752440;
  template <NativeFloat T>
  static T Of(T x) {
    return (x < T(kLowest) ? T(kLowest) : x) * (TENSORD_C_MATH(erfc, x * T(kScale)) * T(0.5));
  }
};

struct Pow {
  // The op refuses negative exponents.
  template <Integer T>
  static T Of(T base, T exponent) {
    T power = 1;
    for (; exponent > 0; exponent /= 2, base = Multiply::Of(base, base)) {
      if (exponent % 2 == 1) power = Multiply::Of(power, base);
    }
    return power;
  }
  template <NativeFloat T>
  static T Of(T a, T b) {
    if (a == 1 || b == 0) return 1;
    return b == 2 ? a * a : real_math::Pow(a, b);
  }
  static Complex128 Of(Complex128 a, Complex128 b) { return complex_math::Pow(a, b); }
};

struct NextAfter {
  template <RealFloat T>
  static T Of(T from, T to) {
    using Number = Either<HalfFloat<T>, float, T>;
    const auto a = CastTo<Number>(from);
    const auto b = CastTo<Number>(to);
    const auto bits = BitCast<BitsOf<T>>(from);
    const BitsOf<T> smallest = (BitCast<BitsOf<T>>(to) & kTopBit<T>) | 1U;
    const BitsOf<T> next = a == 0 ? smallest : ((a < b) == (a > 0) ? bits + 1 : bits - 1);
    return BitCast<T>(IsNan(a) ? bits : (IsNan(b) || a == b ? BitCast<BitsOf<T>>(to) : next));
  }
};

// An unsigned integer that sorts as `x` does: both zeros alike, and every NaN last.
struct OrderKey {
  template <Ordered T>
  static auto Of(T x) {
    using Key = Either<sizeof(T) == 8, uint64_t, uint32_t>;
    if constexpr (NativeFloat<T>) {
      const auto bits = BitCast<Key>(x + 0);
      return IsNan(x) ? ~Key{0} : (x < 0 ? ~bits : bits | kTopBit<Key>);
    } else {
      return static_cast<Key>(x) ^ (SignedInteger<T> ? kTopBit<Key> : 0);
    }
  }
};

// Two unsigned integers as one of twice the width.
struct Join {
  template <OneOf<uint32_t> T>
  static uint64_t Of(T high, T low) {
    return uint64_t{high} << 32 | low;
  }
  template <OneOf<uint64_t> T>
  static WideRecord Of(T high, T low) {
    return {low, high};
  }
};

struct LowHalf {
  template <OneOf<uint64_t> T>
  static int64_t Of(T joined) {
    return static_cast<uint32_t>(joined);
  }
  static int64_t Of(WideRecord joined) { return static_cast<int64_t>(joined.low); }
};

// Threefry-2x32 with 20 rounds (Salmon et al., 2011). Word 0 is the low half.
struct RandomBits {
  template <int... kRotations>
  static void Rounds(uint32_t& a, uint32_t& b, uint32_t key_a, uint32_t key_b) {
    ((a += b, b = (b << kRotations | b >> (32 - kRotations)) ^ a), ...);
    a += key_a;
    b += key_b;
  }

  template <OneOf<uint64_t> T>
  static T Of(T counter, T key) {
    const auto k0 = static_cast<uint32_t>(key);
    const auto k1 = static_cast<uint32_t>(key >> 32);
    const uint32_t k2 = k0 ^ k1 ^ 0x1bd11bdaU;
    uint32_t a = static_cast<uint32_t>(counter) + k0;
    uint32_t b = static_cast<uint32_t>(counter >> 32) + k1;
    Rounds<13, 15, 26, 6>(a, b, k1, k2 + 1);
    Rounds<17, 29, 16, 24>(a, b, k2, k0 + 2);
    Rounds<13, 15, 26, 6>(a, b, k0, k1 + 3);
    Rounds<17, 29, 16, 24>(a, b, k1, k2 + 4);
    Rounds<13, 15, 26, 6>(a, b, k2, k0 + 5);
    return Join::Of(b, a);
  }
};

// Whether `Fn` has an overload for these very types.
template <class Fn, class... Ts>
concept Defines = requires(Ts... operands) {
  Fn::Of(operands...);
};

template <class Fn, class T, class... Rest>
inline auto Apply(T x, Rest... rest) {
  if constexpr (Defines<Fn, T, Rest...>) {
    return Fn::Of(x, rest...);
  } else {
    using Wide = Either<HalfFloat<T>, float, Complex128>;
    const auto result = Fn::Of(CastTo<Wide>(x), CastTo<Wide>(rest)...);
    using Result = decltype(Fn::Of(CastTo<Wide>(x), CastTo<Wide>(rest)...));
    return CastTo<Either<kSame<Result, Wide>, T, Either<kSame<Result, double>, float, Result>>>(
        result);
  }
}

}  // namespace tensord::math
