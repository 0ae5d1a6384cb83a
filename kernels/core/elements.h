// The C++ type of each element, and the casts between them.
//
// NVRTC compiles this header too, so it and the headers built on it include nothing there.
#pragma once

#ifndef __CUDACC_RTC__
#include <cmath>
#include <cstdint>
#include <cstring>
#else
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#endif

namespace tensord {

// The half types are storage only: arithmetic happens in float.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
struct Complex {
  T re;
  T im;
};
using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

// An integer of 128 bits that only sorting uses: a key, and the index that it came with.
struct alignas(16) WideRecord {
  uint64_t low;
  uint64_t high;

  bool operator<(const WideRecord& other) const {
    return (high < other.high) | ((high == other.high) & (low < other.low));
  }
};

template <class T, class U>
inline constexpr bool kSame = false;
template <class T>
inline constexpr bool kSame<T, T> = true;

template <class T, class... Us>
concept OneOf = (kSame<T, Us> || ...);
template <class T>
concept SignedInteger = OneOf<T, int8_t, int16_t, int32_t, int64_t>;
template <class T>
concept Integer = SignedInteger<T> || OneOf<T, uint8_t, uint16_t, uint32_t, uint64_t>;
template <class T>
concept HalfFloat = OneOf<T, Float16, BFloat16>;
template <class T>
concept NativeFloat = OneOf<T, float, double>;
template <class T>
concept RealFloat = HalfFloat<T> || NativeFloat<T>;
template <class T>
concept ComplexFloat = OneOf<T, Complex64, Complex128>;

template <bool kCondition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool kCondition, class Then, class Else>
using Either = typename Choice<kCondition, Then, Else>::Type;

// The unsigned integer of a real type's size.
template <class T>
using BitsOf = Either<sizeof(T) <= 2, Either<sizeof(T) == 1, uint8_t, uint16_t>,
                      Either<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class To, class From>
inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A GPU's own conversions make every NaN positive, so here and in Narrow the sign is put back.
inline float Widen(Float16 x) {
  const uint32_t sign = (x.bits & 0x8000U) << 16;
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return BitCast<float>(sign | BitCast<uint32_t>(wide));
#else
  const uint32_t shifted = (x.bits & 0x7fffU) << 13;
  // The multiplication corrects the exponent's bias, and normalises subnormals.
  const auto finite = BitCast<uint32_t>(BitCast<float>(shifted) * 0x1p112F);
  return BitCast<float>(sign | (shifted >= (0x7c00U << 13) ? shifted | 0x7f800000U : finite));
#endif
}

inline float Widen(BFloat16 x) { return BitCast<float>(uint32_t{x.bits} << 16); }

// Rounds to nearest, ties to even.
template <HalfFloat T>
T Narrow(float x);

template <>
inline Float16 Narrow<Float16>(float x) {
  const uint32_t sign = (BitCast<uint32_t>(x) >> 16) & 0x8000U;
#ifdef __CUDA_ARCH__
  uint16_t narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return {static_cast<uint16_t>(sign | narrow)};
#else
  const uint32_t size = BitCast<uint32_t>(x) & 0x7fffffffU;
  // Floats near 0.5 are spaced as float16's subnormals are, so this addition rounds them.
  const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(size) + 0.5F) - 0x3f000000U;
  const uint32_t normal = (size - 0x38000000U + 0xfffU + ((size >> 13) & 1U)) >> 13;
  const uint32_t finite = size < 0x38800000U ? subnormal : normal;
  const uint32_t other = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return {static_cast<uint16_t>(sign | (size < 0x47800000U ? finite : other))};
#endif
}

template <>
inline BFloat16 Narrow<BFloat16>(float x) {
  const auto bits = BitCast<uint32_t>(x);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return {static_cast<uint16_t>(((bits >> 16) & 0x8000U) | narrow)};
#else
  const uint32_t rounded = x != x ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U);
  return {static_cast<uint16_t>(rounded >> 16)};
#endif
}

// The float from which Narrow gives what rounding `x` directly would: where `x` lies between two
// floats this is the odd one, which no half type takes for a tie.
template <class T>
inline float RoundToOdd(T x) {
  if constexpr (ComplexFloat<T>) {
    return RoundToOdd(x.re);
  } else if constexpr (kSame<T, double>) {
    const auto nearest = static_cast<float>(x);
    const double back = nearest;
    const uint32_t toward_zero = BitCast<uint32_t>(nearest) - (fabs(back) > fabs(x) ? 1U : 0U);
    return BitCast<float>(toward_zero | (back != x ? 1U : 0U));
  } else if constexpr (Integer<T> && sizeof(T) == 8) {
    // The same idea once more, for the 11 bits that may not fit in a double.
    const T odd = (x & ~T{0x7ff}) | ((x & T{0x7ff}) != 0 ? T{0x800} : T{0});
    return RoundToOdd(static_cast<double>(fabs(static_cast<double>(x)) < 0x1p53 ? x : odd));
  } else if constexpr (Integer<T> && sizeof(T) == 4) {
    return RoundToOdd(static_cast<double>(x));
  } else {
    return static_cast<float>(x);
  }
}

// Truncates and saturates; NaN gives 0.
template <Integer To, NativeFloat From>
inline To Saturate(From x) {
  constexpr int kValueBits = 8 * sizeof(To) - (SignedInteger<To> ? 1 : 0);
  constexpr auto kMax = static_cast<To>(~uint64_t{0} >> (64 - kValueBits));
  constexpr auto kMin = static_cast<To>(~kMax);
  constexpr From kPastMax = 2 * static_cast<From>(uint64_t{1} << (kValueBits - 1));
  const bool inside = (x > static_cast<From>(kMin)) & (x < kPastMax);
  const auto truncated = static_cast<To>(inside ? x : From{0});
  return x >= kPastMax ? kMax : (x <= static_cast<From>(kMin) ? kMin : truncated);
}

// The `cast` op, for one element.
template <class To, class From>
inline To CastTo(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (HalfFloat<From>) {
    return CastTo<To>(Widen(x));
  } else if constexpr (HalfFloat<To>) {
    return Narrow<To>(RoundToOdd(x));
  } else if constexpr (ComplexFloat<To> && ComplexFloat<From>) {
    return {CastTo<decltype(To::re)>(x.re), CastTo<decltype(To::im)>(x.im)};
  } else if constexpr (ComplexFloat<To>) {
    return {CastTo<decltype(To::re)>(x), 0};
  } else if constexpr (ComplexFloat<From> && kSame<To, bool>) {
    return x.re != 0 || x.im != 0;
  } else if constexpr (ComplexFloat<From>) {
    return CastTo<To>(x.re);
  } else if constexpr (Integer<To> && NativeFloat<From>) {
    return Saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace tensord
