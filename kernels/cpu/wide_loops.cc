#include "kernels/cpu/wide_loops.h"

#include <algorithm>

#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/loops.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/wide_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<double>;
using Doubles = hn::Vec<Tag>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());
constexpr int64_t kFloatsAhead = 1024;

// The compiler by itself would load twice as many, and shuffle.
HWY_INLINE Doubles Widened(const float* in) {
  return hn::PromoteTo(Tag(), hn::LoadU(hn::Rebind<float, Tag>(), in));
}

template <class T, size_t kCount>
HWY_INLINE T SumByHalves(std::array<T, kCount> terms) {
#pragma GCC unroll 4
  for (size_t half = kCount / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < half; ++i) terms[i] = terms[i] + terms[half + i];
  }
  return terms[0];
}

template <Summand kSummand>
struct Sums {
  using Total = Either<kSummand == Summand::kBoth, Complex128, double>;
  static constexpr int64_t kStep = kFoldLanes<Total>;
  static constexpr int64_t kBlock = kFoldDepth * kStep;
  static constexpr size_t kVectors = kStep / kLanes;

  static HWY_INLINE Total Choose(double itself, double square) {
    if constexpr (kSummand == Summand::kBoth) {
      return {itself, square};
    } else {
      return kSummand == Summand::kItself ? itself : square;
    }
  }

  static HWY_INLINE void Add(Total& total, double x) {
    total = math::Add::Of(total, Choose(x, x * x));
  }

  // The compiler drops the kind that is not chosen.
  struct Lanes {
    std::array<Doubles, kVectors> itself;
    std::array<Doubles, kVectors> squares;

    HWY_INLINE Lanes() {
      itself.fill(hn::Set(Tag(), -0.0));
      squares = itself;
    }

    HWY_INLINE void Take(const float* in) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kVectors; ++i) {
        const Doubles x = Widened(in + i * kLanes);
        itself[i] += x;
        squares[i] = hn::MulAdd(x, x, squares[i]);  // The square is exact, so this rounds alike.
      }
    }

    HWY_INLINE void Take(const Lanes& other) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kVectors; ++i) {
        itself[i] += other.itself[i];
        squares[i] += other.squares[i];
      }
    }

    static HWY_INLINE double Sum(const std::array<Doubles, kVectors>& vectors) {
      std::array<double, kLanes> lanes;
      hn::StoreU(SumByHalves(vectors), Tag(), lanes.data());
      return SumByHalves(lanes);
    }
  };

  // Each step fetches a little. More at once would make the arithmetic wait.
  static HWY_INLINE Total OfWholeSteps(const float* in, int64_t count, Lookahead* lookahead) {
    const auto steps = static_cast<uint32_t>(count / kStep);
    const std::span ahead =
        lookahead != nullptr
            ? lookahead->Take(std::min(lookahead->BytesFor(count), steps * kCacheLine))
            : std::as_bytes(std::span(in + kFloatsAhead, count));
    const std::byte* next = ahead.empty() ? reinterpret_cast<const std::byte*>(in) : ahead.data();
    const size_t stride = static_cast<uint32_t>(ahead.size()) / steps;
    Lanes all;
    for (int64_t start = 0; start < count; start += kBlock) {
      Lanes block;
      const int64_t end = std::min(start + kBlock, count);
#pragma GCC unroll 4
      for (int64_t i = start; i < end; i += kStep, next += stride) {
        __builtin_prefetch(next, 0, 2);
        block.Take(in + i);
      }
      all.Take(block);
    }
    return Choose(Lanes::Sum(all.itself), Lanes::Sum(all.squares));
  }

  static HWY_FLATTEN void Rows(void* out, const void* elements, int64_t rows, int64_t length,
                               Lookahead* lookahead) {
    const int64_t whole = length / kStep * kStep;
    for (int64_t row = 0; row < rows; ++row) {
      const float* const in = static_cast<const float*>(elements) + row * length;
      Total total = Choose(-0.0, -0.0);
      for (int64_t i = whole; i < length; ++i) Add(total, in[i]);
      if (whole > 0) total = math::Add::Of(OfWholeSteps(in, whole, lookahead), total);
      static_cast<Total*>(out)[row] = total;
    }
  }

  static HWY_FLATTEN void Lines(void* out, std::span<const void* const> lines, int64_t count) {
    const auto add = [=, totals = static_cast<Total*>(out)](const auto*... line) HWY_ATTR {
      TENSORD_INDEPENDENT_ITERATIONS
      for (int64_t i = 0; i < count; ++i) {
        (Add(totals[i], static_cast<const float*>(line)[i]), ...);
      }
    };
    if (lines.size() == kAbreast) return add(lines[0], lines[1], lines[2], lines[3]);
    for (const void* line : lines) add(line);
  }

  static constexpr WideLoops::Sums kLoops = {Rows, Lines};
};

template <bool kCentred, bool kScalars>
void Standardize(void* out, const void* x, const void* centre, const void* factor, size_t count) {
  const hn::Rebind<float, Tag> floats;
  const auto reader = [](const void* operand) HWY_ATTR {
    const auto* const doubles = static_cast<const double*>(operand);
    return [=, first = hn::Set(Tag(), *doubles)](size_t i)
               HWY_ATTR { return kScalars ? first : hn::LoadU(Tag(), doubles + i); };
  };
  const auto centre_at = reader(kCentred ? centre : factor);
  const auto factor_at = reader(factor);
#pragma GCC unroll 8
  for (size_t i = 0; i < count; i += kLanes) {
    Doubles wide = Widened(static_cast<const float*>(x) + i);
    if constexpr (kCentred) wide = wide - centre_at(i);
    wide = wide * factor_at(i);
    hn::StoreU(hn::DemoteTo(floats, wide), floats, static_cast<float*>(out) + i);
  }
}

}  // namespace

WideLoops AllWideLoops() {
  return {{Sums<Summand::kItself>::kLoops, Sums<Summand::kSquare>::kLoops,
           Sums<Summand::kBoth>::kLoops},
          {Standardize<false, false>, Standardize<true, false>},
          {Standardize<false, true>, Standardize<true, true>}};
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllWideLoops);

WideLoops WideLoopsAt(size_t index) { return HWY_DISPATCH_TABLE(AllWideLoops)[index](); }

}  // namespace tensord::cpu
#endif
