#include "kernels/cpu/network_loops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cpu/loops.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/network_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE T Times(T a, T b) {
  if constexpr (ComplexFloat<T>) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  } else {
    return a * b;
  }
}

template <class T>
HWY_FLATTEN void SumOfAnyRows(void* sums, const void* weights, std::span<const WeightedRow> rows,
                              int64_t width, bool adds) {
  constexpr int64_t kAtOnce = 256;
  for (int64_t at = 0; at < width; at += kAtOnce) {
    const int64_t count = std::min(kAtOnce, width - at);
    std::array<T, kAtOnce> parts;
    std::fill_n(parts.begin(), count, T{});
    for (const WeightedRow& row : rows) {
      const T weight = static_cast<const T*>(weights)[row.weight];
      const T* const in = static_cast<const T*>(row.elements) + at;
      for (int64_t i = 0; i < count; ++i) parts[i] = math::Add::Of(parts[i], Times(weight, in[i]));
    }
    T* const out = static_cast<T*>(sums) + at;
    for (int64_t i = 0; i < count; ++i) out[i] = adds ? math::Add::Of(out[i], parts[i]) : parts[i];
  }
}

// A vector of sums for each of kVector stays in registers. What is left goes to fewer.
template <class Tag, size_t... kVector>
void SumOfRows(void* sums, const void* weights, std::span<const WeightedRow> rows, int64_t at,
               int64_t width, bool adds, std::index_sequence<kVector...> /*vectors*/) {
  using T = hn::TFromD<Tag>;
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kCount = sizeof...(kVector);
  for (; at + kCount * kLanes <= width; at += kCount * kLanes) {
    std::array parts = {(static_cast<void>(kVector), hn::Zero(Tag()))...};
    for (const WeightedRow& row : rows) {
      const auto weight = hn::Set(Tag(), static_cast<const T*>(weights)[row.weight]);
      const T* const in = static_cast<const T*>(row.elements) + at;
      ((parts[kVector] =
            hn::MulAdd(weight, hn::LoadU(Tag(), in + kVector * kLanes), parts[kVector])),
       ...);
    }
    T* const out = static_cast<T*>(sums) + at;
    if (adds) ((parts[kVector] += hn::LoadU(Tag(), out + kVector * kLanes)), ...);
    (hn::StoreU(parts[kVector], Tag(), out + kVector * kLanes), ...);
  }
  if (at == width) return;
  if constexpr (kCount > 1) {
    SumOfRows<Tag>(sums, weights, rows, at, width, adds, std::make_index_sequence<kCount / 2>());
  } else if constexpr (kLanes > 1) {
    SumOfRows<hn::CappedTag<T, kLanes / 2>>(sums, weights, rows, at, width, adds,
                                            std::index_sequence<0>());
  }
}

template <class T>
void SumOfFloatRows(void* sums, const void* weights, std::span<const WeightedRow> rows,
                    int64_t width, bool adds) {
  SumOfRows<hn::ScalableTag<T>>(sums, weights, rows, 0, width, adds, std::make_index_sequence<8>());
}

template <class T>
constexpr WeightedSum WeightedSumOf() {
  if constexpr (NativeFloat<T>) return SumOfFloatRows<T>;
  if constexpr (ComplexFloat<T>) return SumOfAnyRows<T>;
  if constexpr (Integer<T> && sizeof(T) >= 4) return SumOfAnyRows<BitsOf<T>>;
  return nullptr;
}

// For arguments that are not above 0. A float32 result that is not normal may be 0.
template <class Fn, class Tag>
HWY_INLINE hn::Vec<Tag> Exponential(Tag tag, hn::Vec<Tag> x) {
  using T = hn::TFromD<Tag>;
  if constexpr (kSame<T, float> && requires { Fast<Fn>::kLimit; }) {
    return hn::IfThenZeroElse(x < hn::Set(tag, -Fast<Fn>::kLimit), Fast<Fn>::Of(x));
  } else if constexpr (requires { Sleef<Fn>::Of(x, x); }) {
    return Sleef<Fn>::Of(x, x);
  } else {
    std::array<T, hn::MaxLanes(Tag())> lanes;
    hn::StoreU(x, tag, lanes.data());
    for (T& lane : lanes) lane = Fn::Of(lane);
    return hn::LoadU(tag, lanes.data());
  }
}

// The largest score may miss a NaN, but the total does not.
template <class T>
TENSORD_INTERLEAVE void Weigh(const ScoreRow& row) {
  using Tag = hn::ScalableTag<T>;
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kStep = 4 * kLanes;  // One vector alone would wait on each instruction.
  static_assert(ScoreRow::kMostKeys % kStep == 0);
  constexpr T kHidden = -std::numeric_limits<T>::infinity();
  T* const scores = static_cast<T*>(row.scores);
  const auto scale = static_cast<T>(row.scale);
  const int64_t visible = row.visible;
  const int64_t padded = (visible + kStep - 1) / kStep * kStep;
  if (const auto* const bias = static_cast<const T*>(row.bias)) {
    for (int64_t i = 0; i < visible; ++i) scores[i] = scores[i] * scale + bias[i];
  } else if (const auto* const mask = reinterpret_cast<const uint8_t*>(row.mask)) {
    for (int64_t i = 0; i < visible; ++i) {
      const T scaled = scores[i] * scale;
      scores[i] = mask[i] != 0 ? scaled : kHidden;
    }
  } else {
    for (int64_t i = 0; i < visible; ++i) scores[i] *= scale;
  }
  for (int64_t i = visible; i < padded; ++i) scores[i] = kHidden;
  for (int64_t i = padded; i < row.keys; ++i) scores[i] = 0;

  T& largest = static_cast<T*>(row.state)[0];
  T& total = static_cast<T*>(row.state)[1];
  const auto load = [scores](int64_t at) HWY_ATTR { return hn::LoadU(Tag(), scores + at); };
  auto best = hn::Set(Tag(), largest);
  for (int64_t i = 0; i < padded; i += kStep) {
    best = hn::Max(best, hn::Max(hn::Max(load(i), load(i + kLanes)),
                                 hn::Max(load(i + 2 * kLanes), load(i + 3 * kLanes))));
  }
  best = hn::MaxOfLanes(Tag(), best);
  auto parts = hn::Zero(Tag());
  for (int64_t i = 0; i < padded; i += kStep) {
    const auto a = Exponential<math::Exp>(Tag(), load(i) - best);
    const auto b = Exponential<math::Exp>(Tag(), load(i + kLanes) - best);
    const auto c = Exponential<math::Exp>(Tag(), load(i + 2 * kLanes) - best);
    const auto d = Exponential<math::Exp>(Tag(), load(i + 3 * kLanes) - best);
    hn::StoreU(a, Tag(), scores + i);
    hn::StoreU(b, Tag(), scores + i + kLanes);
    hn::StoreU(c, Tag(), scores + i + 2 * kLanes);
    hn::StoreU(d, Tag(), scores + i + 3 * kLanes);
    parts += (a + b) + (c + d);
  }

  if (total != 0 && hn::GetLane(best) > largest) {
    const T factor = std::exp(largest - hn::GetLane(best));
    total *= factor;
    T* const sums = static_cast<T*>(row.sums);
    for (int64_t i = 0, width = row.width; i < width; ++i) sums[i] *= factor;
  }
  largest = hn::GetLane(best);
  total += hn::GetLane(hn::SumOfLanes(Tag(), parts));
}

template <class... Ts>
NetworkLoops Tabulate(std::tuple<Ts...> /*types*/) {
  NetworkLoops loops{{WeightedSumOf<Ts>()...}};
  loops.weigh[static_cast<size_t>(DType::kFloat32)] = Weigh<float>;
  loops.weigh[static_cast<size_t>(DType::kFloat64)] = Weigh<double>;
  return loops;
}

}  // namespace

NetworkLoops AllNetworkLoops() { return Tabulate(ElementTypes()); }

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllNetworkLoops);

NetworkLoops NetworkLoopsAt(size_t index) { return HWY_DISPATCH_TABLE(AllNetworkLoops)[index](); }

}  // namespace tensord::cpu
#endif
