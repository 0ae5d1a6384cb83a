#include "kernels/cpu/loops.h"

#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>

#include <hwy/cache_control.h>

#include "kernels/cpu/lookahead.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The compiler vectorises one of these, but not several that are nested.
template <class Fn, class T>
concept ExtremeOfFloats = OneOf<Fn, math::Maximum, math::Minimum> && NativeFloat<T>;

template <class Fn, class T>
HWY_NOINLINE HWY_FLATTEN void Pairs(void* out, const void* a, const void* b, int64_t count) {
  TENSORD_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = Fn::Of(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <class Fn, class T>
HWY_FLATTEN void Lines(void* out, const Abreast& lines, int64_t count) {
  const auto [a, b, c, d] = lines;
  if constexpr (ExtremeOfFloats<Fn, T>) {
    for (const void* line : lines) Pairs<Fn, T>(out, out, line, count);
    return;
  }
  const auto at = [](const void* line, int64_t i) { return static_cast<const T*>(line)[i]; };
  TENSORD_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        Fn::Of(Fn::Of(Fn::Of(Fn::Of(at(out, i), at(a, i)), at(b, i)), at(c, i)), at(d, i));
  }
}

// Lays the second half of the lines onto the first until one is left, which is a pairwise sum.
template <class Fn, class T>
void Halve(T* out, const T* in, T* room, int64_t length, int64_t width) {
  // Two such steps in one pass.
  for (; !ExtremeOfFloats<Fn, T> && length > 4 && length % 4 == 0; length /= 4, in = room) {
    const int64_t quarter = length / 4 * width;
    TENSORD_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < quarter; ++i) {
      room[i] =
          Fn::Of(Fn::Of(in[i], in[2 * quarter + i]), Fn::Of(in[quarter + i], in[3 * quarter + i]));
    }
  }
  for (; length > 2; length -= length / 2, in = room) {
    const int64_t half = length / 2 * width;
    Pairs<Fn, T>(room, in, in + length * width - half, half);
    if (length % 2 == 1 && in != room) std::copy_n(in + half, width, room + half);
  }
  if (length == 2) return Pairs<Fn, T>(out, in, in + width, width);
  std::copy_n(in, width, out);
}

// Folds a row for each of kRow, side by side. A row has at least kLanes elements, and `at(row, i)`
// gives each.
template <class Fn, class T, size_t... kRow>
HWY_INLINE auto FoldRows(int64_t length, const auto& at, std::index_sequence<kRow...> /*rows*/) {
  constexpr int64_t kLanes = kFoldLanes<T>;
  constexpr int64_t kBlock = kFoldDepth * kLanes;
  using Lanes = std::array<std::array<T, kLanes>, sizeof...(kRow)>;
  const int64_t whole = length / kLanes * kLanes;
  const auto each_lane = [](const auto& body) HWY_ATTR {
    const auto of_row = [&](size_t row) HWY_ATTR {
      TENSORD_KEEP_AS_A_LOOP
      for (int64_t i = 0; i < kLanes; ++i) body(row, i);
    };
    (of_row(kRow), ...);
  };
  const auto block_from = [&](int64_t start) HWY_ATTR {
    Lanes lanes;
    const int64_t end = std::min(start + kBlock, whole);
    each_lane([&](size_t row, int64_t i) HWY_ATTR { lanes[row][i] = at(row, start + i); });
    for (start += kLanes; start < end; start += kLanes) {
      each_lane([&](size_t row, int64_t i)
                    HWY_ATTR { lanes[row][i] = Fn::Of(lanes[row][i], at(row, start + i)); });
    }
    return lanes;
  };
  Lanes lanes = block_from(0);
  for (int64_t start = kBlock; start < whole; start += kBlock) {
    const Lanes more = block_from(start);
    each_lane([&](size_t row, int64_t i)
                  HWY_ATTR { lanes[row][i] = Fn::Of(lanes[row][i], more[row][i]); });
  }
  const auto total_of = [&](size_t row) HWY_ATTR {
    if (whole == length) return FoldLanes<Fn>(lanes[row]);
    T rest = at(row, whole);
    for (int64_t i = whole + 1; i < length; ++i) rest = Fn::Of(rest, at(row, i));
    return Fn::Of(FoldLanes<Fn>(lanes[row]), rest);
  };
  return std::array{total_of(kRow)...};
}

// The processor's own maximum and minimum drop NaN, so that is looked for apart. A row has at least
// two vectors, and the last two may overlap those before.
template <class Fn, class T>
class Extreme {
 public:
  HWY_INLINE explicit Extreme(const T* in) : in_(in), best_(hn::LoadU(Tag(), in)) {}

  HWY_INLINE void TakeTwoVectors(int64_t at) {
    const Vector a = hn::LoadU(Tag(), in_ + at);
    const Vector b = hn::LoadU(Tag(), in_ + at + hn::Lanes(Tag()));
    numbers_ = hn::And(numbers_, hn::And(a == a, b == b));  // NOLINT(misc-redundant-expression)
    best_ = kIsMaximum ? hn::Max(best_, hn::Max(a, b)) : hn::Min(best_, hn::Min(a, b));
  }

  HWY_INLINE T Result() const {
    if (!hn::AllTrue(Tag(), numbers_)) return std::numeric_limits<T>::quiet_NaN();
    return hn::GetLane(kIsMaximum ? hn::MaxOfLanes(Tag(), best_) : hn::MinOfLanes(Tag(), best_));
  }

 private:
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr bool kIsMaximum = kSame<Fn, math::Maximum>;

  const T* in_;
  Vector best_;
  hn::Mask<Tag> numbers_ = hn::FirstN(Tag(), hn::Lanes(Tag()));
};

// Each is `apart` rows from the next.
template <class Fn, class T, size_t... kRow>
HWY_INLINE void FoldSideBySide(T* out, const T* in, int64_t length, int64_t apart,
                               std::index_sequence<kRow...> rows) {
  const std::array starts = {in + kRow * apart * length...};
  if constexpr (OneOf<Fn, math::Maximum, math::Minimum> &&
                OneOf<T, float, double, int32_t, uint32_t>) {
    const auto step = static_cast<int64_t>(2 * hn::Lanes(hn::ScalableTag<T>()));
    std::array extremes = {Extreme<Fn, T>(starts[kRow])...};
    for (int64_t i = 0; i < length; i += step) {
      (extremes[kRow].TakeTwoVectors(std::min(i, length - step)), ...);
    }
    ((out[kRow * apart] = extremes[kRow].Result()), ...);
  } else {
    const auto at = [starts](size_t row, int64_t i) HWY_ATTR { return starts[row][i]; };
    const auto totals = FoldRows<Fn, T>(length, at, rows);
    ((out[kRow * apart] = totals[kRow]), ...);
  }
}

// Of `size` elements each, which is too few for vectors. Several go side by side, so that no
// addition waits for the last.
template <class Fn, class T, size_t... kRow>
HWY_INLINE void FoldShortRows(T* out, const T* in, int64_t size, int64_t width,
                              std::index_sequence<kRow...> /*rows*/) {
  for (int64_t column = 0; column < width; ++column) {
    std::array totals = {in[kRow * size + column]...};
    for (int64_t at = column + width; at < size; at += width) {
      ((totals[kRow] = Fn::Of(totals[kRow], in[kRow * size + at])), ...);
    }
    ((out[kRow * width + column] = totals[kRow]), ...);
  }
}

template <class Fn, class T>
HWY_FLATTEN void Rows(void* results, const void* elements, void* room, int64_t rows, int64_t length,
                      int64_t width) {
  constexpr int64_t kLanes = kFoldLanes<T>;
  T* const out = static_cast<T*>(results);
  const T* const in = static_cast<const T*>(elements);
  if (width == 1 && length >= kLanes) {
    constexpr int64_t kAtOnce = NativeFloat<T> ? kAbreast : 1;
    const int64_t apart = kAtOnce > 1 ? rows / kAtOnce : 0;
    for (int64_t row = 0; row < apart; ++row) {
      FoldSideBySide<Fn>(out + row, in + row * length, length, apart,
                         std::make_index_sequence<kAtOnce>());
    }
    for (int64_t row = kAtOnce * apart; row < rows; ++row) {
      FoldSideBySide<Fn>(out + row, in + row * length, length, 0, std::index_sequence<0>());
    }
  } else if (width == 1 && length == 2) {
    for (int64_t row = 0; row < rows; ++row) out[row] = Fn::Of(in[2 * row], in[2 * row + 1]);
  } else if (length * width < kLanes) {
    const int64_t step = length * width;
    int64_t row = 0;
    for (; row + kAbreast <= rows; row += kAbreast) {
      FoldShortRows<Fn>(out + row * width, in + row * step, step, width,
                        std::make_index_sequence<kAbreast>());
    }
    for (; row < rows; ++row) {
      FoldShortRows<Fn>(out + row * width, in + row * step, step, width, std::index_sequence<0>());
    }
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = row * length * width;
      Halve<Fn, T>(out + row * width, in + start, static_cast<T*>(room) + start, length, width);
    }
  }
}

template <class Fn, class T>
constexpr Folds FoldsOf() {
  constexpr bool kArithmetic = OneOf<Fn, math::Add, math::Multiply>;
  if constexpr (kSame<T, bool>) {
    return FoldsOf<Either<OneOf<Fn, math::Add, math::Maximum>, math::Maximum, math::Minimum>,
                   uint8_t>();
  } else if constexpr (SignedInteger<T> && kArithmetic) {
    return FoldsOf<Fn, BitsOf<T>>();
  } else if constexpr (math::Defines<Fn, T, T>) {
    return {Pairs<Fn, T>, Lines<Fn, T>, Rows<Fn, T>};
  } else {
    return {};
  }
}

template <class T, int64_t kStride>
HWY_INLINE void PickRow(T* __restrict picked, const T* __restrict all, int64_t count) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  if (kStride == 0 && count >= lanes) {  // Short rows would be mostly the compiler's scalar tail.
    const auto repeated = hn::Set(tag, *all);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count - lanes; i += lanes) hn::StoreU(repeated, tag, picked + i);
    return hn::StoreU(repeated, tag, picked + count - lanes);
  }
  if (kStride == 3 && count > lanes) {  // The compiler takes three times the shuffles.
    const auto pick = [&](int64_t at, int64_t back) HWY_ATTR {
      std::array<hn::Vec<decltype(tag)>, 3> parts;
      hn::LoadInterleaved3(tag, all + 3 * at - back, parts[0], parts[1], parts[2]);
      hn::StoreU(parts[back], tag, picked + at);
    };
    for (int64_t i = 0; i < count - lanes; i += lanes) pick(i, 0);
    return pick(count - lanes, 2);  // Nothing past the last element is read.
  }
  for (int64_t i = 0; i < count; ++i) picked[i] = all[i * kStride];
}

template <class T, int64_t kStride>
void PickLoop(void* out, const void* in, int64_t length, int64_t rows, int64_t step) {
  for (int64_t row = 0; row < rows; ++row) {
    PickRow<T, kStride>(static_cast<T*>(out) + row * length, static_cast<const T*>(in) + row * step,
                        length);
  }
}

template <class T>
constexpr std::array<Pick, 5> kPicks = {PickLoop<T, 0>, PickLoop<T, 1>, PickLoop<T, 2>,
                                        PickLoop<T, 3>, PickLoop<T, 4>};

void Stream(void* out, const void* in, size_t bytes) {
  const hn::ScalableTag<uint64_t> tag;
#pragma GCC unroll 4
  for (size_t i = 0; i < bytes / sizeof(uint64_t); i += hn::Lanes(tag)) {
    hn::Stream(hn::LoadU(tag, static_cast<const uint64_t*>(in) + i), tag,
               static_cast<uint64_t*>(out) + i);
  }
}

void EndStreaming() { hwy::FlushStream(); }

template <class... Ts>
Loops Tabulate(std::tuple<Ts...> /*types*/) {
  return {{{{FoldsOf<math::Add, Ts>()...},
            {FoldsOf<math::Multiply, Ts>()...},
            {FoldsOf<math::Maximum, Ts>()...},
            {FoldsOf<math::Minimum, Ts>()...}}},
          {kPicks<uint8_t>, kPicks<uint16_t>, kPicks<uint32_t>, kPicks<uint64_t>},
          Stream,
          EndStreaming};
}

}  // namespace

Loops AllLoops() { return Tabulate(ElementTypes()); }

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllLoops);

Loops LoopsAt(size_t index) { return HWY_DISPATCH_TABLE(AllLoops)[index](); }

}  // namespace tensord::cpu
#endif
