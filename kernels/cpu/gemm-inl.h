// The product of gemm.h. Included once per instruction set.
//
// A block of b is packed to stay in the L2 cache, while a strip of a stays in L1. Sums of 6 rows by
// 2 vectors then stay in registers.
#if defined(TENSORD_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORD_GEMM_INL_H
#undef TENSORD_GEMM_INL_H
#else
#define TENSORD_GEMM_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include <hwy/highway.h>

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/scratch.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
class PackedProduct {
 public:
  static void Run(int64_t m, int64_t k, int64_t n, const Panel& a, const Panel& b, void* c,
                  int64_t stride, bool adds) {
    T* const block = reinterpret_cast<T*>(Scratch<Use::kPacked>(kDepth * kWidth * sizeof(T)));
    for (int64_t done = 0; done < k; done += kDepth, adds = true) {
      const int64_t depth = std::min(kDepth, k - done);
      for (int64_t column = 0; column < n; column += kWidth) {
        const int64_t width = std::min(kWidth, n - column);
        Pack(Part(b, done, column), depth, width, block);
        TimesBlock(Part(a, 0, done), Part(b, done, column), block, depth,
                   {static_cast<T*>(c) + column, stride, m, width, adds});
      }
    }
  }

 private:
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kRows = 6;
  static constexpr int64_t kColumns = 2 * kLanes;
  static constexpr int64_t kDepth = 256;
  static constexpr int64_t kWidth = 1024 / sizeof(T);

  struct Target {
    T* c;
    int64_t stride;
    int64_t rows;
    int64_t columns;
    bool adds;
    // The first rows, which the strip above has written.
    int64_t done = 0;

    Target Tile(int64_t row, int64_t column, int64_t written) const {
      const int64_t height = std::min(kRows, rows - row);
      const int64_t width = std::min(kColumns, columns - column);
      return {c + row * stride + column, stride, height, width, adds, written};
    }
  };

  static const T* At(const Panel& x, int64_t row, int64_t column) {
    return reinterpret_cast<const T*>(x.data) +
           (x.transposed ? column * x.stride + row : row * x.stride + column);
  }

  static Panel Part(const Panel& x, int64_t row, int64_t column) {
    return {reinterpret_cast<const std::byte*>(At(x, row, column)), x.stride, x.transposed};
  }

  // Turns kLanes columns, of half as many elements each, into rows of a strip. Each half of a
  // vector is turned by itself, so no shuffle crosses the middle.
  static HWY_INLINE void Turn(const T* in, int64_t stride, T* out) {
    constexpr int64_t kSide = kLanes / 2;
    const hn::Half<Tag> half;
    std::array<Vector, kSide> lines;
    for (int64_t i = 0; i < kSide; ++i) {
      lines[i] = hn::Combine(Tag(), hn::LoadU(half, in + (kSide + i) * stride),
                             hn::LoadU(half, in + i * stride));
    }
    for (int64_t round = 1; round < kSide; round *= 2) {
      const std::array<Vector, kSide> before = lines;
      for (int64_t i = 0; i < kSide / 2; ++i) {
        lines[2 * i] = hn::InterleaveLower(Tag(), before[i], before[kSide / 2 + i]);
        lines[2 * i + 1] = hn::InterleaveUpper(Tag(), before[i], before[kSide / 2 + i]);
      }
    }
    for (int64_t i = 0; i < kSide; ++i) hn::Store(lines[i], Tag(), out + i * kColumns);
  }

  // As strips of kColumns columns, the last padded with zeros.
  static void Pack(const Panel& b, int64_t depth, int64_t width, T* block) {
    const int64_t copied = b.transposed && depth < kLanes / 2 ? 0 : width / kColumns * kColumns;
    for (int64_t j = 0; j < copied && b.transposed; j += kLanes) {
      T* const out = block + j / kColumns * kColumns * depth + j % kColumns;
      for (int64_t done = 0; done < depth; done += kLanes / 2) {
        const int64_t p = std::min(done, depth - kLanes / 2);  // The last is moved up to be whole.
        Turn(At(b, p, j), b.stride, out + p * kColumns);
      }
    }
    // Several rows at a time, since the strips' lines for one row compete for a set of the cache.
    constexpr int64_t kAtOnce = 8;
    for (int64_t done = 0; done < depth && !b.transposed; done += kAtOnce) {
      const int64_t rows = std::min(kAtOnce, depth - done);
      const int64_t stride = b.stride;
      for (int64_t j = 0; j < copied; j += kColumns) {
        const T* in = At(b, done, j);
        T* out = block + j * depth + done * kColumns;
        for (int64_t p = 0; p < rows; ++p, in += stride, out += kColumns) {
          __builtin_prefetch(in + kAtOnce * stride, 0, 2);
          hn::Store(hn::LoadU(Tag(), in), Tag(), out);
          hn::Store(hn::LoadU(Tag(), in + kLanes), Tag(), out + kLanes);
        }
      }
    }
    for (int64_t j = copied; j % kColumns != 0 || j < width; ++j) {
      T* const out = block + j / kColumns * kColumns * depth + j % kColumns;
      for (int64_t p = 0; p < depth; ++p) out[p * kColumns] = j < width ? *At(b, p, j) : 0;
    }
  }

  // Padded with zeros.
  static Panel CopyStrip(const Panel& a, int64_t rows, int64_t depth, T* strip) {
    if (rows < kRows) std::fill_n(strip, kRows * kDepth, 0);
    for (int64_t p = 0; a.transposed && p < depth; ++p) {
      if (rows == kRows) std::memcpy(strip + p * kRows, At(a, 0, p), kRows * sizeof(T));
      if (rows < kRows) std::copy_n(At(a, 0, p), rows, strip + p * kRows);
    }
    for (int64_t i = 0; !a.transposed && i < rows; ++i) {
      std::copy_n(At(a, i, 0), depth, strip + i * kDepth);
    }
    return {reinterpret_cast<const std::byte*>(strip), a.transposed ? kRows : kDepth, a.transposed};
  }

  // Narrow matrices take so little work for each element that memory must never pause. This says
  // what the `call`th Sums of a block fetches meanwhile: a later strip, or part of the next blocks.
  static const T* Ahead(const Panel& a, const Panel& b, int64_t depth, int64_t row, int64_t call) {
    if (!a.transposed) return At(a, row + 2 * kRows, 0);
    const int64_t lines = call * kRows;
    if (lines < a.stride) return At(a, 0, depth) + lines * depth;
    return At(b, depth, 0) + std::min(lines - a.stride, b.stride) * depth;
  }

  // `block` is `b`, packed.
  static void TimesBlock(const Panel& a, const Panel& b, const T* block, int64_t depth,
                         const Target& target) {
    alignas(kCacheLine) std::array<T, kRows * kDepth> copy;
    const bool is_narrow = a.stride <= kDepth;
    const auto sums = is_narrow ? (a.transposed ? Sums<true, true> : Sums<false, true>)
                                : (a.transposed ? Sums<true, false> : Sums<false, false>);
    const int64_t rows = std::min(kRows, target.rows);
    for (int64_t done = 0, call = 0; done < target.rows; done += kRows) {
      const int64_t row = std::min(done, target.rows - rows);  // The last is moved up to be whole.
      Panel strip = Part(a, row, 0);
      if (rows < kRows || !is_narrow) strip = CopyStrip(strip, rows, depth, copy.data());
      Lookahead next(target.columns);
      for (int64_t i = 0; !is_narrow && !a.transposed && i < kRows; ++i) {
        next.Add(Part(a, row + kRows + i, 0).data, depth * sizeof(T));
      }
      for (int64_t j = 0; j < target.columns; j += kColumns) {
        if (!is_narrow) next.Advance(kColumns);
        sums(strip, block + j * depth, depth, target.Tile(row, j, done - row),
             Ahead(a, b, depth, row, call++));
      }
    }
  }

  struct RowSums {
    Vector left;
    Vector right;

    HWY_INLINE RowSums() : left(hn::Zero(Tag())), right(left) {}

    HWY_INLINE void Add(T factor, Vector b_left, Vector b_right) {
      const Vector x = hn::Set(Tag(), factor);
      left = hn::MulAdd(x, b_left, left);
      right = hn::MulAdd(x, b_right, right);
    }

    HWY_INLINE void Write(const Target& target, int64_t row) const {
      if (row < target.done || row >= target.rows) return;
      T* const c = target.c + row * target.stride;
      if (target.columns == kColumns) {
        hn::StoreU(target.adds ? hn::LoadU(Tag(), c) + left : left, Tag(), c);
        hn::StoreU(target.adds ? hn::LoadU(Tag(), c + kLanes) + right : right, Tag(), c + kLanes);
        return;
      }
      std::array<T, kColumns> sums;
      hn::StoreU(left, Tag(), sums.data());
      hn::StoreU(right, Tag(), sums.data() + kLanes);
      for (int64_t j = 0; j < target.columns; ++j) c[j] = target.adds ? c[j] + sums[j] : sums[j];
    }
  };

  // For a narrow matrix, it meanwhile fetches as many elements as the strip has, from `ahead` on.
  template <bool kTransposed, bool kNarrow>
  static HWY_NOINLINE void Sums(const Panel& strip, const T* b, int64_t depth, const Target& target,
                                const T* ahead) {
    const T* a = At(strip, 0, 0);
    const int64_t stride = kNarrow ? strip.stride : (kTransposed ? kRows : kDepth);
    const int64_t down = kTransposed ? 1 : stride;
    const int64_t along = kTransposed ? stride : 1;
    for (int64_t i = 0; i < target.rows; ++i) __builtin_prefetch(target.c + i * target.stride, 1);
    // Not an array, which compilers keep in memory.
    RowSums r0, r1, r2, r3, r4, r5;  // NOLINT(readability-isolate-declaration)
#pragma GCC unroll 4
    for (int64_t p = 0; p < depth; ++p, a += along, b += kColumns) {
      if constexpr (kNarrow) __builtin_prefetch(ahead + p * kRows, 0, 2);
      const Vector left = hn::Load(Tag(), b);
      const Vector right = hn::Load(Tag(), b + kLanes);
      r0.Add(a[0], left, right);
      r1.Add(a[down], left, right);
      r2.Add(a[2 * down], left, right);
      r3.Add(a[3 * down], left, right);
      r4.Add(a[4 * down], left, right);
      r5.Add(a[5 * down], left, right);
    }
    r0.Write(target, 0);
    r1.Write(target, 1);
    r2.Write(target, 2);
    r3.Write(target, 3);
    r4.Write(target, 4);
    r5.Write(target, 5);
  }
};

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
