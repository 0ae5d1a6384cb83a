#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <cstring>
#include <utility>

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Better targets have lower numbers.
constexpr bool kHasFma = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
constexpr bool kMultipliesPairs = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3;
// Across a strip. Six rows of them take three quarters of the registers.
constexpr int64_t kVectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;

template <class Tag, class V>
HWY_INLINE hn::Vec<Tag> MultiplyAdd(Tag tag, V a, V b, hn::Vec<Tag> sum) {
  if constexpr (kSame<hn::TFromV<V>, int16_t>) {
    hn::Vec<Tag> unused = hn::Zero(tag);
    return hn::ReorderWidenMulAccumulate(tag, a, b, sum, unused);
  } else if constexpr (NativeFloat<hn::TFromV<V>>) {
    return hn::MulAdd(a, b, sum);
  } else {
    return hn::Add(hn::Mul(a, b), sum);
  }
}

template <class T>
T Read(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

// `T` is the factors' type.
template <class T>
class Product {
 public:
  using Sum = Either<kSame<T, int16_t>, int32_t, T>;
  using Tag = hn::ScalableTag<Sum>;
  using FactorTag = hn::ScalableTag<T>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kColumns = kVectors * kLanes;
  static constexpr int64_t kTerms = kSame<T, Sum> ? 1 : 2;

  static void Pack(const Block& b, std::byte* strips) {
    const int64_t steps = DivideRoundingUp(b.rows, kTerms);
    const bool turns = b.is_column_major();
    const bool is_too_short = turns && (kSide == 0 || b.rows / kTerms < kSide);
    const int64_t whole = is_too_short ? 0 : b.columns / kColumns * kColumns;
    T* const out = reinterpret_cast<T*>(strips);
    if (turns) {
      PackColumns(b, whole, steps, out);
    } else {
      PackRows(b, whole, steps, out);
    }
    for (int64_t first = 0; first < b.columns; first += kColumns) {
      const int64_t from = first < whole ? b.rows / kTerms * kTerms : 0;
      const int64_t width = std::min(kColumns, b.columns - first);
      T* const strip = out + first * steps * kTerms;
      std::fill(strip + from * kColumns, strip + steps * kTerms * kColumns, 0);
      for (int64_t p = from; p < b.rows; ++p) {
        const T* const in = reinterpret_cast<const T*>(b.data) + p * b.down + first * b.along;
        T* const line = strip + p / kTerms * kTerms * kColumns + p % kTerms;
        for (int64_t j = 0; j < width; ++j) line[j * kTerms] = in[j * b.along];
      }
    }
  }

  // A last few rows are shared out so that none is alone.
  template <class Stored, class Left = Block>
  static void Multiply(const Left& a, const Strip& b, const Sums& c, Fetcher& fetcher) {
    for (int64_t row = 0; row < a.rows;) {
      const int64_t left = a.rows - row;
      if (left > 8 || left == 5 || left == 6) {
        row += Rows<Stored, 6>::Run(a, row, b, c, fetcher);
      } else if (left > 2) {
        row += Rows<Stored, 4>::Run(a, row, b, c, fetcher);
      } else {
        row += Rows<Stored, 2>::Run(a, row, b, c, fetcher);
      }
    }
  }

  // The lanes past a row's end are overwritten by the rows that follow.
  static void MultiplySmall(const std::byte* a, const std::byte* b, std::byte* c, int64_t count,
                            int64_t m, int64_t k, int64_t n) {
    const hn::CappedTag<T, Gemm::kOverrun / sizeof(T)> tag;
    const auto* row = reinterpret_cast<const T*>(a);
    const auto* right = reinterpret_cast<const T*>(b);
    auto* out = reinterpret_cast<T*>(c);
    for (; count > 0; --count, right += k * n) {
      for (int64_t i = 0; i < m; ++i, row += k, out += n) {
        for (int64_t j = 0; j < n; j += hn::Lanes(tag)) {
          auto sums = hn::Zero(tag);
          for (int64_t p = 0; p < k; ++p) {
            sums = MultiplyAdd(tag, hn::Set(tag, row[p]), hn::LoadU(tag, right + p * n + j), sums);
          }
          hn::StoreU(sums, tag, out + j);
        }
      }
    }
  }

 private:
  // The steps in 16 bytes, if vectors are that long.
  static constexpr int64_t kSide = kLanes * sizeof(Sum) >= 16 ? 16 / sizeof(Sum) : 0;

  // Several rows at a time, since the strips' lines for one row compete for a set of the cache.
  static void PackRows(const Block& b, int64_t width, int64_t steps, T* strips) {
    constexpr int64_t kAtOnce = 8;
    const int64_t down = b.down;
    for (int64_t done = 0; done < b.rows / kTerms; done += kAtOnce) {
      const int64_t count = std::min(kAtOnce, b.rows / kTerms - done);
      for (int64_t j = 0; j < width; j += kColumns) {
        const T* __restrict in = reinterpret_cast<const T*>(b.data) + done * kTerms * down + j;
        T* __restrict out = strips + (j * steps + done * kColumns) * kTerms;
        for (int64_t p = 0; p < count; ++p, in += kTerms * down, out += kTerms * kColumns) {
          for (int64_t term = 0; term < kTerms; ++term) {
            __builtin_prefetch(in + (kAtOnce * kTerms + term) * down, 0, 2);
          }
          if constexpr (kTerms == 1) {
            for (int64_t i = 0; i < kColumns; i += kLanes) {
              hn::Store(hn::LoadU(Tag(), in + i), Tag(), out + i);
            }
          } else {
            for (int64_t i = 0; i < kColumns; i += kLanes) {
              const hn::Half<FactorTag> half;
              hn::StoreInterleaved2(hn::LoadU(half, in + i), hn::LoadU(half, in + down + i), half,
                                    out + 2 * i);
            }
          }
        }
      }
    }
  }

  // Each 16 bytes of a vector are turned by themselves, so no shuffle crosses them. The scalar
  // target lacks these shuffles, so their names are left to be found by their arguments.
  static void PackColumns(const Block& b, int64_t width, int64_t steps, T* strips) {
    if constexpr (kSide > 0) {
      const hn::CappedTag<Sum, 2 * kSide> tag;
      const hn::CappedTag<Sum, kSide> part;
      const int64_t along = b.along;
      const int64_t last = b.rows / kTerms - kSide;
      for (int64_t j = 0; j < width; j += hn::Lanes(tag)) {
        Sum* const out =
            reinterpret_cast<Sum*>(strips) + j / kColumns * kColumns * steps + j % kColumns;
        for (int64_t done = 0; done < last + kSide; done += kSide) {
          const int64_t p = std::min(done, last);  // The last is moved up to be whole.
          const T* const in = reinterpret_cast<const T*>(b.data) + j * along + p * kTerms;
          const auto load = [&](int64_t column) HWY_ATTR {
            const hn::Repartition<T, decltype(part)> factors;
            return hn::BitCast(part, hn::LoadU(factors, in + column * along));
          };
          std::array<hn::Vec<decltype(tag)>, kSide> lines;
          for (int64_t i = 0; i < kSide; ++i) {
            if constexpr (kLanes > kSide) {
              lines[i] = Combine(tag, load(kSide + i), load(i));
            } else {
              lines[i] = load(i);
            }
          }
          Turn(tag, lines);
          for (int64_t i = 0; i < kSide; ++i) hn::Store(lines[i], tag, out + (p + i) * kColumns);
        }
      }
    }
  }

  template <class Lines>
  static HWY_INLINE void Turn(auto tag, Lines& lines) {
    for (int64_t round = 1; round < kSide; round *= 2) {
      const Lines before = lines;
      for (int64_t i = 0; i < kSide / 2; ++i) {
        lines[2 * i] = InterleaveLower(tag, before[i], before[kSide / 2 + i]);
        lines[2 * i + 1] = InterleaveUpper(tag, before[i], before[kSide / 2 + i]);
      }
    }
  }

  static HWY_INLINE const std::byte* RowOf(const Block& a, int64_t row) {
    return a.data + row * a.down * static_cast<int64_t>(sizeof(T));
  }
  static HWY_INLINE const std::byte* RowOf(const Windows& a, int64_t row) {
    return a.data + a.corners[row];
  }

  // Each call of the result gives where the next step's factors lie in the rows.
  static HWY_INLINE auto StepsOf(const Block& a) {
    const int64_t along = a.along * static_cast<int64_t>(sizeof(Sum));
    return [along, at = -along]() mutable { return at += along; };
  }
  static HWY_INLINE auto StepsOf(const Windows& a) {
    return [next = a.offsets]() mutable { return *next++; };
  }

  template <class Stored>
  static HWY_INLINE auto Load(const std::byte* step, int64_t vector) {
    const hn::Rebind<Stored, FactorTag> tag;
    const auto stored =
        hn::LoadU(tag, reinterpret_cast<const Stored*>(step) + vector * hn::Lanes(tag));
    if constexpr (kSame<Stored, T>) {
      return stored;
    } else {
      return hn::PromoteTo(FactorTag(), stored);
    }
  }

  static HWY_NOINLINE void WritePart(const Sum* sums, int64_t rows, int64_t columns, Sum* out,
                                     const Sums& c) {
    using Wrapping = Either<kSame<Sum, int32_t>, uint32_t, Sum>;
    for (int64_t i = 0; i < rows; ++i, sums += kColumns, out += c.stride) {
      for (int64_t j = 0; j < columns; ++j) {
        out[j] = c.adds ? static_cast<Wrapping>(out[j]) + sums[j] : sums[j];
      }
    }
  }

  // One vector of sums for each kSum. Compilers keep an array in registers only if every index is
  // a constant.
  template <class Stored, int64_t kRows, class = std::make_index_sequence<kRows * kVectors>>
  struct Rows;
  template <class Stored, int64_t kRows, size_t... kSum>
  struct Rows<Stored, kRows, std::index_sequence<kSum...>> {
    // Returns how many rows it has done. Where one is lacking, the last is done twice.
    static HWY_INLINE int64_t Run(const auto& a, int64_t row, const Strip& b, const Sums& c,
                                  Fetcher& fetcher) {
      const int64_t rows = std::min(kRows, a.rows - row);
      std::array<const std::byte*, kRows> left;
      Sum* const out = reinterpret_cast<Sum*>(c.data) + row * c.stride;
      for (int64_t i = 0; i < kRows; ++i) {
        left[i] = RowOf(a, row + std::min(i, rows - 1));
        __builtin_prefetch(out + i * c.stride, 1);
      }

      std::array sums = {(static_cast<void>(kSum), hn::Zero(Tag()))...};
      const std::byte* right = b.data;
      const int64_t pitch = b.pitch;
      auto next_step = StepsOf(a);
      for (int64_t steps = DivideRoundingUp(a.columns, kTerms); steps > 0;
           steps -= Fetcher::kSteps) {
        fetcher.Advance();
#pragma GCC unroll 4
        for (int64_t i = std::min(steps, Fetcher::kSteps); i > 0; --i) {
          const int64_t at = next_step();
          const auto factor = [&](size_t line) HWY_ATTR {
            return hn::BitCast(FactorTag(), hn::Set(Tag(), Read<Sum>(left[line] + at)));
          };
          ((sums[kSum] = MultiplyAdd(Tag(), factor(kSum / kVectors),
                                     Load<Stored>(right, kSum % kVectors), sums[kSum])),
           ...);
          right += pitch;
        }
      }

      if (rows < kRows || b.columns < kColumns) {
        std::array<Sum, kRows * kColumns> all;
        (hn::StoreU(sums[kSum], Tag(), all.data() + kSum * kLanes), ...);
        WritePart(all.data(), rows, b.columns, out, c);
        return rows;
      }
      const int64_t stride = c.stride;
      const auto place = [=](size_t i) {
        return out + i / kVectors * stride + i % kVectors * kLanes;
      };
      if (c.adds) ((sums[kSum] = hn::Add(hn::LoadU(Tag(), place(kSum)), sums[kSum])), ...);
      (hn::StoreU(sums[kSum], Tag(), place(kSum)), ...);
      return rows;
    }
  };
};

template <class T>
void Add(Gemms& gemms) {
  using P = Product<T>;
  constexpr auto kIndex = static_cast<size_t>(DTypeOf<T>());
  Gemm& gemm = gemms[kIndex];
  if constexpr (P::kTerms == 1) gemm.multiply_small = P::MultiplySmall;
  if constexpr (kHasFma || !NativeFloat<T>) {
    gemm.columns = P::kColumns;
    gemm.terms_per_step = P::kTerms;
    gemm.beats_blas = HWY_TARGET == HWY_AVX2;
    gemm.pack = P::Pack;
    gemm.multiply[kIndex] = P::template Multiply<T>;
    if constexpr (NativeFloat<T>) gemm.multiply_windows = P::template Multiply<T, Windows>;
  }
  if constexpr (kSame<T, int16_t>) {
    gemm.multiply[static_cast<size_t>(DType::kInt8)] = P::template Multiply<int8_t>;
  } else if constexpr (kHasFma && kSame<T, float>) {
    gemm.multiply[static_cast<size_t>(DType::kFloat16)] = P::template Multiply<hwy::float16_t>;
    gemm.multiply[static_cast<size_t>(DType::kBFloat16)] = P::template Multiply<hwy::bfloat16_t>;
  }
}

}  // namespace

Gemms AllGemms() {
  Gemms gemms;
  Add<float>(gemms);
  Add<double>(gemms);
  Add<uint32_t>(gemms);
  Add<uint64_t>(gemms);
  if constexpr (kMultipliesPairs) Add<int16_t>(gemms);
  return gemms;
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllGemms);

Gemms GemmsAt(size_t index) { return HWY_DISPATCH_TABLE(AllGemms)[index](); }

}  // namespace tensord::cpu
#endif
