// What the vector kernels of all instruction sets share.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/core/scalar_math.h"

namespace tensord::cpu {

// Compilers vectorise bytes, and not bools.
template <class T>
using Stored = Either<kSame<T, bool>, uint8_t, T>;

template <class Fn, class T>
concept Takes = math::Defines<Fn, T> || math::Defines<Fn, T, T>;

// An opcode as a function of two operands, whether it needs both or not.
template <class Fn>
struct Applying {
  template <class T>
  static auto Of(T a, T b) {
    if constexpr (math::Defines<Fn, T> || math::Defines<Fn, Complex128>) {
      return math::Apply<Fn>(a);
    } else {
      return math::Apply<Fn>(a, b);
    }
  }
};

// The C library takes one step for each bit of the quotient, and the x87 unit one for dozens.
template <>
struct Applying<math::Fmod> {
  template <NativeFloat T>
  static T Of(T a, T b) {
    if (math::IsFinite::Of(a) && math::IsFinite::Of(b) && b != 0) {
      return static_cast<T>(__builtin_fmodl(a, b));
    }
    return math::IsFinite::Of(a) && math::IsInfinite::Of(b) ? a : a * b / (a * b);  // Or NaN.
  }
};

// For what has no vector form, and so need not be built for each instruction set.
template <class Fn, class T>
[[gnu::noinline]] void ScalarLoop(void* out, const void* a, const void* b, const void* /*c*/,
                                  size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto result = Applying<Fn>::Of(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
    static_cast<std::remove_const_t<decltype(result)>*>(out)[i] = result;
  }
}

}  // namespace tensord::cpu
