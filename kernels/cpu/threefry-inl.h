// math::RandomBits on Highway vectors. Included once per instruction set.
//
// Each round waits for the one before, so four vectors take their rounds in turn.
#if defined(TENSORD_THREEFRY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_THREEFRY_INL_H
#undef TENSORD_THREEFRY_INL_H
#else
#define TENSORD_THREEFRY_INL_H
#endif

#include <array>

#include <hwy/highway.h>

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE::threefry {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<uint32_t>;
using Words = hn::Vec<Tag>;

struct State {
  Words a;
  Words b;
  std::array<Words, 3> key;
};
using States = std::array<State, 4>;

template <int kRotation>
HWY_INLINE void Round(States& states) {
  for (State& x : states) {
    x.a = x.a + x.b;
    x.b = hn::Xor(hn::RotateRight<32 - kRotation>(x.b), x.a);
  }
}

template <int kGroup, int... kRotations>
HWY_INLINE void Rounds(States& states) {
  (Round<kRotations>(states), ...);
  for (State& x : states) {
    x.a = x.a + x.key[kGroup % 3];
    x.b = x.b + x.key[(kGroup + 1) % 3] + hn::Set(Tag(), kGroup);
  }
}

inline void Loop(void* out, const void* counters, const void* keys, const void* /*unused*/,
                 size_t count) {
  constexpr size_t kWordsEach = 2 * hn::MaxLanes(Tag());
  States states;
  for (size_t start = 0; start < 2 * count; start += states.size() * kWordsEach) {
    for (size_t i = 0; i < states.size(); ++i) {
      auto& [a, b, key] = states[i];
      const size_t at = start + i * kWordsEach;
      hn::LoadInterleaved2(Tag(), static_cast<const uint32_t*>(counters) + at, a, b);
      hn::LoadInterleaved2(Tag(), static_cast<const uint32_t*>(keys) + at, key[0], key[1]);
      key[2] = hn::Xor(hn::Xor(key[0], key[1]), hn::Set(Tag(), 0x1bd11bdaU));
    }
    Rounds<0>(states);
    Rounds<1, 13, 15, 26, 6>(states);
    Rounds<2, 17, 29, 16, 24>(states);
    Rounds<3, 13, 15, 26, 6>(states);
    Rounds<4, 17, 29, 16, 24>(states);
    Rounds<5, 13, 15, 26, 6>(states);
    for (size_t i = 0; i < states.size(); ++i) {
      hn::StoreInterleaved2(states[i].a, states[i].b, Tag(),
                            static_cast<uint32_t*>(out) + start + i * kWordsEach);
    }
  }
}

}  // namespace tensord::cpu::HWY_NAMESPACE::threefry
HWY_AFTER_NAMESPACE();
#endif

#endif
