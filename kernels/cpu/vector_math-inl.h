// The heavy opcodes on Highway vectors. Included once per instruction set.
//
// SLEEF covers nearly the whole range. Where there is a fused multiply-add, float32 has a faster
// path for ordinary arguments of the commonest. Its polynomials are minimax fits of the relative
// error.
#if defined(TENSORD_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_VECTOR_MATH_INL_H
#undef TENSORD_VECTOR_MATH_INL_H
#else
#define TENSORD_VECTOR_MATH_INL_H
#endif

#include <array>
#include <limits>

#include <hwy/highway.h>

#include "kernels/core/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

// Specialised for the opcodes that SLEEF has, with `Of(x, y)` and with `Beyond(tag, x, y)`, the
// lanes where that is not to be trusted. A unary one ignores `y`.
template <class Fn>
struct Sleef {};

// Specialised with `Of(Floats)`, which holds for sizes below `kLimit`.
template <class Fn>
struct Fast {};
inline constexpr float kNoLimit = std::numeric_limits<float>::infinity();

// The same for complex64, with `Of(re, im)`, `kRealLimit` and `kImaginaryLimit`.
template <class Fn>
struct FastComplex {};

// Specialised for complex128 with `Of(a_re, a_im, b_re, b_im)`, which gives the result's parts.
template <class Fn>
struct WideComplex {};

// Only SLEEF's finz and cinz families ignore the neighbouring lanes. They are declared here because
// sleef.h hides those that the compiler's command line does not enable.
#undef TENSORD_SLEEF_FLOAT
#undef TENSORD_SLEEF_DOUBLE
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3  // Better targets have lower numbers.
#define TENSORD_SLEEF_FLOAT(name, ulp) Sleef_finz_##name##f16_##ulp##avx512f
#define TENSORD_SLEEF_DOUBLE(name, ulp) Sleef_finz_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define TENSORD_SLEEF_FLOAT(name, ulp) Sleef_finz_##name##f8_##ulp##avx2
#define TENSORD_SLEEF_DOUBLE(name, ulp) Sleef_finz_##name##d4_##ulp##avx2
#elif HWY_TARGET == HWY_SSE4
#define TENSORD_SLEEF_FLOAT(name, ulp) Sleef_cinz_##name##f4_##ulp##sse4
#define TENSORD_SLEEF_DOUBLE(name, ulp) Sleef_cinz_##name##d2_##ulp##sse4
#elif HWY_TARGET == HWY_SSSE3
#define TENSORD_SLEEF_FLOAT(name, ulp) Sleef_cinz_##name##f4_##ulp##sse2
#define TENSORD_SLEEF_DOUBLE(name, ulp) Sleef_cinz_##name##d2_##ulp##sse2
#endif

#ifdef TENSORD_SLEEF_FLOAT
using RawFloats = decltype(Floats::raw);
using RawDoubles = decltype(Doubles::raw);

struct Everywhere {
  template <class Tag, class V>
  static auto Beyond(Tag tag, V /*x*/, V /*y*/) {
    return hn::FirstN(tag, 0);
  }
};

// Up to a size of 2 ** kFloatBits or 2 ** kDoubleBits, past which something overflows inside.
template <int kFloatBits, int kDoubleBits>
struct UpToPower {
  template <class Tag, class V>
  static auto Beyond(Tag tag, V x, V /*y*/) {
    return hn::Abs(x) > hn::Set(tag, std::ldexp(1.0, kSame<V, Floats> ? kFloatBits : kDoubleBits));
  }
};
using UntilExpOverflows = UpToPower<6, 9>;
using UntilSquareOverflows = UpToPower<60, 500>;

// Where an exponential underflows it is right, and a masked softmax is full of that. It is also
// right once it has surely overflowed.
struct ExceptNearOverflow {
  template <class Tag, class V>
  static auto Beyond(Tag tag, V x, V /*y*/) {
    const V start = hn::Set(tag, kSame<V, Floats> ? 88 : 709);
    return hn::And(x > start, x < start + hn::Set(tag, 24));
  }
};

// For sizes, other than 0, that are far from both ends of the range.
struct ModerateSizes {
  template <class Tag, class V>
  static auto Beyond(Tag tag, V x, V y) {
    const auto is_extreme = [&](V v) HWY_ATTR {
      const V limit = hn::Set(tag, kSame<V, Floats> ? 0x1p60 : 0x1p490);
      return hn::Or(hn::Abs(v) > limit,
                    hn::And(hn::Abs(v) * limit < hn::Set(tag, 1), v != hn::Zero(tag)));
    };
    return hn::Or(is_extreme(x), is_extreme(y));
  }
};

// For a quotient that the type holds to the last whole number.
struct SmallQuotients {
  template <class Tag, class V>
  static auto Beyond(Tag tag, V x, V y) {
    const V most = hn::Abs(y) * hn::Set(tag, kSame<V, Floats> ? 0x1p22 : 0x1p50);
    return hn::Or(hn::Abs(x) > most, ModerateSizes::Beyond(tag, x, y));
  }
};

#define TENSORD_SLEEF(Fn, name, ulp, Range, ...)                                              \
  extern "C" RawFloats TENSORD_SLEEF_FLOAT(name, ulp)(RawFloats __VA_OPT__(, RawFloats));     \
  extern "C" RawDoubles TENSORD_SLEEF_DOUBLE(name, ulp)(RawDoubles __VA_OPT__(, RawDoubles)); \
  template <>                                                                                 \
  struct Sleef<Fn> : Range { /* NOLINT(bugprone-macro-parentheses) */                         \
    static Floats Of(Floats x, [[maybe_unused]] Floats y) {                                   \
      return {TENSORD_SLEEF_FLOAT(name, ulp)(x.raw __VA_OPT__(, y.raw))};                     \
    }                                                                                         \
    static Doubles Of(Doubles x, [[maybe_unused]] Doubles y) {                                \
      return {TENSORD_SLEEF_DOUBLE(name, ulp)(x.raw __VA_OPT__(, y.raw))};                    \
    }                                                                                         \
  };
struct AnyPower;
TENSORD_SLEEF(math::Sin, sin, u35, Everywhere)
TENSORD_SLEEF(math::Cos, cos, u35, Everywhere)
TENSORD_SLEEF(math::Tan, tan, u35, Everywhere)
TENSORD_SLEEF(math::Asin, asin, u35, Everywhere)
TENSORD_SLEEF(math::Acos, acos, u35, Everywhere)
TENSORD_SLEEF(math::Atan, atan, u35, Everywhere)
TENSORD_SLEEF(math::Sinh, sinh, u35, UntilExpOverflows)
TENSORD_SLEEF(math::Cosh, cosh, u35, UntilExpOverflows)
TENSORD_SLEEF(math::Tanh, tanh, u35, Everywhere)
TENSORD_SLEEF(math::Asinh, asinh, u10, UntilSquareOverflows)
TENSORD_SLEEF(math::Acosh, acosh, u10, UntilSquareOverflows)
TENSORD_SLEEF(math::Atanh, atanh, u10, Everywhere)
TENSORD_SLEEF(math::Exp, exp, u10, ExceptNearOverflow)
TENSORD_SLEEF(math::Expm1, expm1, u10, ExceptNearOverflow)
TENSORD_SLEEF(math::Log, log, u35, Everywhere)
TENSORD_SLEEF(math::Log1p, log1p, u10, UntilSquareOverflows)
TENSORD_SLEEF(math::Log2, log2, u10, Everywhere)
TENSORD_SLEEF(math::Log10, log10, u10, Everywhere)
TENSORD_SLEEF(math::Erf, erf, u10, Everywhere)
TENSORD_SLEEF(math::Erfc, erfc, u15, Everywhere)
TENSORD_SLEEF(math::Cbrt, cbrt, u10, Everywhere)
TENSORD_SLEEF(math::Exp2, exp2, u10, UntilExpOverflows)
TENSORD_SLEEF(math::Atan2, atan2, u35, ModerateSizes, binary)
TENSORD_SLEEF(math::Fmod, fmod, , SmallQuotients, binary)
TENSORD_SLEEF(AnyPower, pow, u10, Everywhere, binary)
#undef TENSORD_SLEEF

template <>
struct Sleef<math::Gelu> : Everywhere {
  template <class V>
  static V Of(V x, V /*y*/) {
    const hn::DFromV<V> tag;
    const V lowest = hn::Set(tag, math::Gelu::kLowest);
    const V weight =
        Sleef<math::Erfc>::Of(x * hn::Set(tag, math::Gelu::kScale), x) * hn::Set(tag, 0.5);
    return hn::IfThenElse(x < lowest, lowest, x) * weight;
  }
};

// SLEEF's divides first, and so misses whole results such as that of 10 and 24.
template <>
struct Sleef<math::Hypot> : ModerateSizes {
  template <class V>
  static V Of(V x, V y) {
    return hn::Sqrt(hn::MulAdd(x, x, y * y));
  }
};

// Squares and reciprocals are common, and one instruction is much the faster.
template <>
struct Sleef<math::Pow> : ModerateSizes {
  template <class V>
  static V Of(V x, V y) {
    const hn::DFromV<V> tag;
    const auto squares = y == hn::Set(tag, 2);
    if (hn::AllTrue(tag, squares)) return x * x;
    const auto is_simple = hn::Or(squares, y == hn::Set(tag, -1));
    if (hn::AllFalse(tag, is_simple)) return Sleef<AnyPower>::Of(x, y);
    const V simple = hn::IfThenElse(squares, x * x, hn::Set(tag, 1) / x);
    if (hn::AllTrue(tag, is_simple)) return simple;
    return hn::IfThenElse(is_simple, simple, Sleef<AnyPower>::Of(x, y));
  }
};
#endif

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

HWY_INLINE Floats Splat(float x) { return hn::Set(hn::ScalableTag<float>(), x); }

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
HWY_INLINE Floats Polynomial(Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(c0);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(c0));
  }
}

template <int kBits>
HWY_INLINE Floats ShiftBitsLeft(Floats x) {
  const auto bits = hn::BitCast(hn::ScalableTag<uint32_t>(), x);
  return hn::BitCast(hn::ScalableTag<float>(), hn::ShiftLeft<kBits>(bits));
}

// Adding this rounds a float to a whole number, which is left in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;
inline constexpr float kOneOverPi = 0x1.45f306p-2F;

// sin(x - turns * pi), for a difference within pi / 2. The last bits of the coefficients are chosen
// so that the result reaches 1 and never passes it.
HWY_INLINE Floats ReducedSin(Floats x, Floats turns) {
  Floats r = hn::NegMulAdd(turns, Splat(0x1.921fb6p+1F), x);
  r = hn::NegMulAdd(turns, Splat(-0x1.777a5cp-24F), r);
  r = hn::NegMulAdd(turns, Splat(-0x1.ee59dap-49F), r);
  const Floats square = r * r;
  const Floats tail =
      Polynomial(square, -0x1.555548p-3F, 0x1.110ea4p-7F, -0x1.9f6b74p-13F, 0x1.5d7c38p-19F);
  return hn::MulAdd(square * r, tail, r);
}

template <>
struct Fast<math::Sin> {
  static constexpr float kLimit = 0x1p16F;
  static HWY_INLINE Floats Of(Floats x) {
    const Floats size = hn::Abs(x);
    const Floats rounded = hn::MulAdd(size, Splat(kOneOverPi), Splat(kRounder));
    const Floats sign = hn::Xor(ShiftBitsLeft<31>(rounded), hn::Xor(x, size));
    return hn::Xor(ReducedSin(size, rounded - Splat(kRounder)), sign);
  }
};

template <>
struct Fast<math::Cos> {
  static constexpr float kLimit = 0x1p16F;
  static HWY_INLINE Floats Of(Floats x) {
    const Floats size = hn::Abs(x);
    const Floats rounded = hn::MulAdd(size, Splat(kOneOverPi), Splat(0.5F)) + Splat(kRounder);
    const Floats turns = rounded - Splat(kRounder) - Splat(0.5F);
    return hn::Xor(ReducedSin(size, turns), ShiftBitsLeft<31>(rounded));
  }
};

// exp(x) = power + power * rest. Unless `is_exact`, it may be off by a further ULP for each 20 of
// x.
struct SplitExp {
  Floats power;
  Floats rest;

  HWY_INLINE explicit SplitExp(Floats x, bool is_exact = true) {
    const Floats biased_rounder = Splat(kRounder + 127);  // Leaves a float's exponent field.
    const Floats rounded = hn::MulAdd(x, Splat(0x1.715476p+0F), biased_rounder);
    const Floats doublings = rounded - biased_rounder;
    Floats r = hn::NegMulAdd(doublings, Splat(0x1.62e43p-1F), x);
    if (is_exact) r = hn::NegMulAdd(doublings, Splat(-0x1.05c61p-29F), r);
    const Floats tail = Polynomial(r, 0x1.fffffep-2F, 0x1.5554bp-3F, 0x1.555674p-5F, 0x1.1227a2p-7F,
                                   0x1.6bec0ap-10F);
    power = ShiftBitsLeft<23>(rounded);
    rest = hn::MulAdd(r * r, tail, r);
  }
};

template <>
struct Fast<math::Exp> {
  static constexpr float kLimit = 87;  // The result is finite and normal.
  static HWY_INLINE Floats Of(Floats x) {
    const SplitExp e(x);
    return hn::MulAdd(e.power, e.rest, e.power);
  }
};

// The normal tail is exp(-x^2 / 2) times a function that is nearly linear in t. Rounding the square
// costs x^2 ULP, as much as rounding x did.
template <>
struct Fast<math::Gelu> {
  static constexpr float kLimit = 12.5F;
  static HWY_INLINE Floats Of(Floats x) {
    const Floats size = hn::Abs(x);
    const Floats t = Splat(1) / hn::MulAdd(size, Splat(0.26516504F), Splat(1));
    const Floats slope = Polynomial(t - Splat(0.625F), 0x1.f545fcp-3F, 0x1.b217ccp-2F,
                                    0x1.08126ap-1F, 0x1.a15984p-2F, 0x1.2b8368p-3F, -0x1.fa368ep-5F,
                                    -0x1.36b638p-4F, 0x1.4e8ebep-7F, 0x1.fbe330p-6F);
    const SplitExp e(x * x * Splat(-0.5F), /*is_exact=*/false);
    const Floats result =
        hn::NegMulAdd(size * t * slope, hn::MulAdd(e.power, e.rest, e.power), hn::Max(Splat(0), x));
    return hn::Or(result, hn::Xor(x, size));  // A zero has the sign of x too.
  }
};

template <>
struct Fast<math::Tanh> {
  static constexpr float kLimit = kNoLimit;
  static HWY_INLINE Floats Of(Floats x) {
    // From 10 on the result rounds to 1. On x86, a second operand that is NaN stays.
    const Floats size = hn::Min(Splat(10), hn::Abs(x));
    const SplitExp e(size + size, /*is_exact=*/false);
    const Floats expm1 = hn::MulAdd(e.power, e.rest, e.power - Splat(1));
    return hn::CopySignToAbs(expm1 / (expm1 + Splat(2)), x);
  }
};

// Each is a product of two real functions, so nothing cancels.
struct Parts {
  Floats re;
  Floats im;
};

// From one exponential, for sizes below that of Fast<Exp>.
struct Hyperbolic {
  Floats sinh;
  Floats cosh;

  HWY_INLINE explicit Hyperbolic(Floats x) {
    const SplitExp e(hn::Abs(x));
    const Floats expm1 = hn::MulAdd(e.power, e.rest, e.power - Splat(1));
    const Floats exp = hn::MulAdd(e.power, e.rest, e.power);
    const Floats inverse = Splat(1) / exp;
    sinh = hn::CopySignToAbs(hn::MulAdd(expm1, inverse, expm1) * Splat(0.5F), x);
    cosh = (exp + inverse) * Splat(0.5F);
  }
};

template <>
struct FastComplex<math::Sin> {
  static constexpr float kRealLimit = Fast<math::Sin>::kLimit;
  static constexpr float kImaginaryLimit = Fast<math::Exp>::kLimit;
  static HWY_INLINE Parts Of(Floats re, Floats im) {
    const Hyperbolic h(im);
    return {Fast<math::Sin>::Of(re) * h.cosh, Fast<math::Cos>::Of(re) * h.sinh};
  }
};

template <>
struct FastComplex<math::Cos> : FastComplex<math::Sin> {
  static HWY_INLINE Parts Of(Floats re, Floats im) {
    const Hyperbolic h(im);
    return {Fast<math::Cos>::Of(re) * h.cosh, hn::Neg(Fast<math::Sin>::Of(re) * h.sinh)};
  }
};

template <>
struct FastComplex<math::Exp> {
  static constexpr float kRealLimit = Fast<math::Exp>::kLimit;
  static constexpr float kImaginaryLimit = Fast<math::Sin>::kLimit;
  static HWY_INLINE Parts Of(Floats re, Floats im) {
    const Floats size = Fast<math::Exp>::Of(re);
    return {size * Fast<math::Cos>::Of(im), size * Fast<math::Sin>::Of(im)};
  }
};

// The same steps as complex_math::Product.
template <>
struct WideComplex<math::Multiply> {
  static HWY_INLINE std::array<Doubles, 2> Of(Doubles a_re, Doubles a_im, Doubles b_re,
                                              Doubles b_im) {
    const hn::ScalableTag<double> tag;
    const auto product = [](Doubles a, Doubles b, Doubles c, Doubles d) HWY_ATTR {
      return std::array{a * c - b * d, a * d + b * c};
    };
    const auto both_finite = [](Doubles x, Doubles y)
                                 HWY_ATTR { return hn::And(hn::IsFinite(x), hn::IsFinite(y)); };
    std::array<Doubles, 2> parts = product(a_re, a_im, b_re, b_im);
    if (HWY_LIKELY(hn::AllTrue(tag, both_finite(parts[0], parts[1])))) return parts;
    const auto has_finite_operands = hn::And(both_finite(a_re, a_im), both_finite(b_re, b_im));
    const Doubles down = hn::Set(tag, 0x1p-514);
    const Doubles up = hn::Set(tag, 0x1p514);
    const auto small = product(a_re * down, a_im * down, b_re * down, b_im * down);
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = hn::IfThenElse(hn::AndNot(hn::IsFinite(parts[i]), has_finite_operands),
                                small[i] * up * up, parts[i]);
    }
    return parts;
  }
};

// A power of two brings the squares into range.
template <>
struct WideComplex<math::Abs> {
  static HWY_INLINE std::array<Doubles, 1> Of(Doubles re, Doubles im, Doubles /*re*/,
                                              Doubles /*im*/) {
    const hn::ScalableTag<double> tag;
    const Doubles sum = hn::Abs(re) + hn::Abs(im);
    const auto scale = [&](double if_large, double if_small) HWY_ATTR {
      return hn::IfThenElse(
          sum > hn::Set(tag, 0x1p450), hn::Set(tag, if_large),
          hn::IfThenElse(sum < hn::Set(tag, 0x1p-450), hn::Set(tag, if_small), hn::Set(tag, 1)));
    };
    const Doubles x = re * scale(0x1p-600, 0x1p600);
    const Doubles y = im * scale(0x1p-600, 0x1p600);
    const Doubles size = hn::Sqrt(hn::MulAdd(x, x, y * y)) * scale(0x1p600, 0x1p-600);
    return {hn::IfThenElse(hn::Or(hn::IsInf(re), hn::IsInf(im)), hn::Inf(tag), size)};
  }
};

#endif

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
