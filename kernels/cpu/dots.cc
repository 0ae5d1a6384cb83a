#include "kernels/cpu/dots.h"

#include <algorithm>
#include <utility>

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dots.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// `T` is the sums' type, and `Stored` is Highway's for the factors.
template <class T, class Stored>
struct Products {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kStep = kFoldLanes<T>;
  static constexpr size_t kVectors = kStep / kLanes;
  static_assert(kStep <= Dots::kShortest);

  template <class D = Tag>
  static HWY_INLINE hn::Vec<D> Load(const void* row, int64_t at, D tag = {}) {
    const auto stored = hn::LoadU(hn::Rebind<Stored, D>(), static_cast<const Stored*>(row) + at);
    if constexpr (kSame<Stored, T>) {
      return stored;
    } else {
      return hn::PromoteTo(tag, stored);
    }
  }

  static HWY_INLINE T Element(const void* row, int64_t at) {
    return hn::GetLane(Load(row, at, hn::CappedTag<T, 1>()));
  }

  // In the order of loops.h. Each of kAt is a vector of one of the rows.
  template <size_t... kAt>
  static HWY_INLINE void Fold(T* out, int64_t apart, const void* const* a, const void* const* b,
                              int64_t length, std::index_sequence<kAt...> /*vectors*/) {
    const int64_t whole = length / kStep * kStep;
    const auto product = [=](size_t index, int64_t at) HWY_ATTR {
      at += static_cast<int64_t>(index % kVectors) * kLanes;
      return Load(a[index / kVectors], at) * Load(b[index / kVectors], at);
    };
    std::array<T, sizeof...(kAt) * kLanes> lanes;
    for (int64_t start = 0; start == 0 || start < whole; start += kFoldDepth * kStep) {
      std::array sums = {product(kAt, start)...};
      const int64_t end = std::min(start + kFoldDepth * kStep, whole);
      for (int64_t at = start + kStep; at < end; at += kStep)
        ((sums[kAt] += product(kAt, at)), ...);
      if (start > 0) ((sums[kAt] += hn::LoadU(Tag(), &lanes[kAt * kLanes])), ...);
      (hn::StoreU(sums[kAt], Tag(), &lanes[kAt * kLanes]), ...);
    }
    for (size_t row = 0; row < sizeof...(kAt) / kVectors; ++row) {
      std::array<T, kStep> own;
      std::copy_n(&lanes[row * kStep], kStep, own.begin());
      T& total = out[row * apart] = FoldLanes<math::Add>(own);
      if (whole == length) continue;
      T rest = Element(a[row], whole) * Element(b[row], whole);
      for (int64_t i = whole + 1; i < length; ++i) {
        rest = math::Add::Of(rest, Element(a[row], i) * Element(b[row], i));
      }
      total = math::Add::Of(total, rest);
    }
  }

  static HWY_FLATTEN void One(void* out, const void* a, const void* b, int64_t length) {
    Fold(static_cast<T*>(out), 0, &a, &b, length, std::make_index_sequence<kVectors>());
  }

  static HWY_FLATTEN void Several(void* out, int64_t apart, const Abreast& a, const Abreast& b,
                                  int64_t length) {
    const auto all = std::make_index_sequence<kAbreast * kVectors>();
    // With one vector for all, the compiler loads it once.
    if (std::ranges::count(b, b[0]) == kAbreast) {
      const Abreast same = {b[0], b[0], b[0], b[0]};
      return Fold(static_cast<T*>(out), apart, a.data(), same.data(), length, all);
    }
    Fold(static_cast<T*>(out), apart, a.data(), b.data(), length, all);
  }

  static HWY_FLATTEN void AddWeighted(void* out, const Abreast& given, const Abreast& weights,
                                      int64_t length) {
    const Abreast lines = given;
    const std::array w = {Element(weights[0], 0), Element(weights[1], 0), Element(weights[2], 0),
                          Element(weights[3], 0)};
    const auto add = [&](auto tag, int64_t at) HWY_ATTR {
      T* const place = static_cast<T*>(out) + at;
      auto sums = hn::LoadU(tag, place);
      for (size_t i = 0; i < kAbreast; ++i) sums += Load(lines[i], at, tag) * hn::Set(tag, w[i]);
      hn::StoreU(sums, tag, place);
    };
    int64_t at = 0;
#pragma GCC unroll 2
    for (; at + kLanes <= length; at += kLanes) add(Tag(), at);
    for (; at < length; ++at) add(hn::CappedTag<T, 1>(), at);
  }

  static constexpr Dots kLoops = {DTypeOf<T>(), One, Several, AddWeighted};
};

}  // namespace

std::array<Dots, kDTypeCount> AllDots() {
  std::array<Dots, kDTypeCount> dots;
  const auto at = [&](DType dtype) -> Dots& { return dots[static_cast<size_t>(dtype)]; };
  at(DType::kFloat32) = Products<float, float>::kLoops;
  at(DType::kFloat64) = Products<double, double>::kLoops;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  at(DType::kFloat16) = Products<float, hwy::float16_t>::kLoops;
  at(DType::kBFloat16) = Products<float, hwy::bfloat16_t>::kLoops;
  at(DType::kInt8) = Products<int32_t, int8_t>::kLoops;
#endif
  return dots;
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllDots);

std::array<Dots, kDTypeCount> DotsAt(size_t index) { return HWY_DISPATCH_TABLE(AllDots)[index](); }

}  // namespace tensord::cpu
#endif
