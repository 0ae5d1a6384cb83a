// The links of chains.h. Included once per instruction set.
#if defined(TENSORD_CHAINS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_CHAINS_INL_H
#undef TENSORD_CHAINS_INL_H
#else
#define TENSORD_CHAINS_INL_H
#endif

#include <utility>

#include <hwy/highway.h>

#include "kernels/cpu/vector_kernels.h"
#include "kernels/cpu/vector_math-inl.h"

// Only these targets convert float16 in hardware. Below them Highway 1.0 rounds wrongly.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::chains {

using Tag = hn::ScalableTag<float>;
using Places = const std::byte* const*;
inline constexpr size_t kLanes = hn::MaxLanes(Tag());

// Without Highway's wrapper, around which GCC clears the registers' upper halves.
template <size_t>
using Held = RawFloats;

template <class T>
HWY_INLINE Floats Widen(const T* in) {
  if constexpr (kSame<T, float>) {
    return hn::LoadU(Tag(), in);
  } else if constexpr (Integer<T>) {
    const auto narrow = hn::LoadU(hn::Rebind<T, Tag>(), in);
    return hn::ConvertTo(Tag(), hn::PromoteTo(hn::ScalableTag<int32_t>(), narrow));
  } else {
    return hn::PromoteTo(Tag(), hn::LoadU(hn::Rebind<T, Tag>(), in));
  }
}

template <bool kStreams, class T>
HWY_INLINE void Narrow(Floats x, T* out) {
  const auto put = [out](auto value) HWY_ATTR {
    const hn::Rebind<BitsOf<T>, Tag> bits;
    auto* const place = reinterpret_cast<BitsOf<T>*>(out);
    if constexpr (kStreams) return hn::Stream(hn::BitCast(bits, value), bits, place);
    hn::StoreU(hn::BitCast(bits, value), bits, place);
  };
  if constexpr (kSame<T, float>) {
    put(x);
  } else {
    put(hn::DemoteTo(hn::Rebind<T, Tag>(), x));
  }
}

template <class From, class To>
void CastLoop(void* out, const void* a, const void* /*b*/, const void* /*c*/, size_t count) {
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i += kLanes) {
    Narrow<false>(Widen(static_cast<const From*>(a) + i), static_cast<To*>(out) + i);
  }
}

template <class Fn>
HWY_INLINE Floats Arithmetic(Floats a, Floats b) {
  if constexpr (kSame<Fn, math::Add>) return a + b;
  if constexpr (kSame<Fn, math::Subtract>) return a - b;
  if constexpr (kSame<Fn, math::Multiply>) return a * b;
  return a / b;
}

// A link gets one vector for each of `kIndex`, with the elements from `at` on.
template <size_t... kIndex>
struct Links {
  static HWY_INLINE void Enter(const Link* link, Places places, size_t at, Held<kIndex>... x) {
    reinterpret_cast<decltype(&Enter)>(link->code)(link, places, at, x...);
  }

  template <class T>
  static void Start(const void* in, const Link* first, Places places, size_t count) {
    for (size_t at = 0; at < count; at += kLaneMultiple) {
      Enter(first, places, at, Widen(static_cast<const T*>(in) + at + kIndex * kLanes).raw...);
    }
    // GCC takes a callee to have done this. Without it, the caller's next SSE instruction stalls.
    _mm256_zeroupper();
  }

  template <class T>
  static void Load(const Link* link, Places places, size_t at, Held<kIndex>... /*x*/) {
    const T* const in = reinterpret_cast<const T*>(places[link->place]) + at;
    Enter(link + 1, places, at, Widen(in + kIndex * kLanes).raw...);
  }

  template <class T, bool kStreams>
  static void Store(const Link* link, Places places, size_t at, Held<kIndex>... x) {
    T* const out = reinterpret_cast<T*>(const_cast<std::byte*>(places[link->place])) + at;
    (Narrow<kStreams>(Floats{x}, out + kIndex * kLanes), ...);
    if (!link->is_last) Enter(link + 1, places, at, x...);
  }

  template <class Fn, bool kSwapped>
  static void Binary(const Link* link, Places places, size_t at, Held<kIndex>... x) {
    const float* const in = reinterpret_cast<const float*>(places[link->place]) + at;
    Enter(link + 1, places, at,
          (kSwapped ? Arithmetic<Fn>(Widen(in + kIndex * kLanes), Floats{x})
                    : Arithmetic<Fn>(Floats{x}, Widen(in + kIndex * kLanes)))
              .raw...);
  }

  static void AddTo(VectorKernels& kernels) {
    constexpr auto kFloat = static_cast<size_t>(DType::kFloat32);
    LinkCodes& codes = kernels.links;
    const auto code = [](decltype(&Enter) typed) { return reinterpret_cast<Link::Code>(typed); };
    const auto add_dtype = [&]<class T>(DType dtype, T) {
      const auto index = static_cast<size_t>(dtype);
      codes.start[index] = Start<T>;
      codes.load[index] = code(Load<T>);
      if constexpr (!kSame<T, float>) kernels.cast[index][kFloat] = CastLoop<T, float>;
      if constexpr (!Integer<T>) {
        codes.store[index] = code(Store<T, false>);
        codes.stream[index] = code(Store<T, true>);
        if constexpr (!kSame<T, float>) kernels.cast[kFloat][index] = CastLoop<float, T>;
      }
    };
    const auto add_math = [&]<class Fn>(Opcode opcode, Fn) {
      codes.math[static_cast<size_t>(opcode)] = {code(Binary<Fn, false>), code(Binary<Fn, true>)};
    };
    add_dtype(DType::kFloat32, float{});
    add_dtype(DType::kFloat16, hwy::float16_t{});
    add_dtype(DType::kUint8, uint8_t{});
    add_math(Opcode::kAdd, math::Add());
    add_math(Opcode::kSubtract, math::Subtract());
    add_math(Opcode::kMultiply, math::Multiply());
    add_math(Opcode::kDivide, math::Divide());
  }
};

template <size_t... kIndex>
Links<kIndex...> LinksOf(std::index_sequence<kIndex...>);

// Also the casts that they do, as kernels.
inline void AddTo(VectorKernels& kernels) {
  decltype(LinksOf(std::make_index_sequence<kLaneMultiple / kLanes>()))::AddTo(kernels);
}

}  // namespace tensord::cpu::HWY_NAMESPACE::chains
HWY_AFTER_NAMESPACE();
#endif

#endif
