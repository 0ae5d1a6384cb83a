// The inner loops of our own matrix product, built once per instruction set.
//
// The right operand is read as strips of a few vectors' width, and the sums of up to six rows of
// such a strip stay in registers. Each sum takes its terms in order, so how the rows and columns
// are divided changes no result.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/block.h"
#include "kernels/cpu/lookahead.h"

namespace tensord::cpu {

// Fetches blocks a few cache lines at a time, in between the steps of a product.
class Fetcher {
 public:
  // The loop asks once for each so many steps.
  static constexpr int64_t kSteps = 32;

  // Each of the two takes one block, and spreads it over that many steps.
  void Start(size_t which, const Block& block, int64_t steps) {
    const Block runs = block.AsItLies();
    const bool joins = runs.down == runs.columns;
    const int64_t bytes = runs.columns * runs.element_size() * (joins ? runs.rows : 1);
    const int64_t count = joins ? 1 : runs.rows;
    const int64_t lines = DivideRoundingUp(bytes, kCacheLine) * count;
    cursors_[which] = {runs.data, 0,
                       bytes,     runs.down * runs.element_size(),
                       count,     DivideRoundingUp(lines * kSteps, steps)};
  }

  [[gnu::always_inline]] void Advance() {
    for (Cursor& at : cursors_) {
      for (int64_t due = at.lines * kCacheLine; due > 0 && at.runs > 0;) {
        const int64_t bytes = std::min(due, at.run_bytes - at.done);
        Prefetch(at.run + at.done, bytes);
        due -= bytes;
        if ((at.done += bytes) < at.run_bytes) break;
        at = {at.run + at.pitch, 0, at.run_bytes, at.pitch, at.runs - 1, at.lines};
      }
    }
  }

 private:
  struct Cursor {
    const std::byte* run;
    int64_t done;
    int64_t run_bytes;
    int64_t pitch;
    int64_t runs;
    // For each request.
    int64_t lines;
  };

  std::array<Cursor, 2> cursors_{};
};

// One strip of the right operand. A step has a term for each column, or a pair of them for int16.
struct Strip {
  const std::byte* data;
  // In bytes, from one step to the next.
  int64_t pitch;
  // Of those that count. The others can be read too.
  int64_t columns;
};

// For factors of one dtype: float32, float64, int16, uint32 or uint64. Those of int16 have sums of
// 32 bits, and the last step of an odd depth reads one element past a row of `a`.
struct Gemm {
  static constexpr int64_t kRows = 6;

  // Of a strip. It is 0 if the instruction set has no loop for the dtype.
  int64_t columns = 0;
  int64_t terms_per_step = 1;
  // Whether it has been measured to beat OpenBLAS on tiles of any height.
  bool beats_blas = false;
  // Writes one strip after another, padded with zeros. `b` is row-major or column-major.
  void (*pack)(const Block& b, std::byte* strips) = nullptr;
  // By the dtype of the strip, which is the factors' or one that is widened as it is loaded.
  std::array<void (*)(const Block& a, const Strip& b, const Sums& c, Fetcher& fetcher), kDTypeCount>
      multiply{};
  // For floats.
  void (*multiply_windows)(const Windows& a, const Strip& b, const Sums& c,
                           Fetcher& fetcher) = nullptr;
  // For `count` matrices that follow each other, all row-major and too small for strips. It reads
  // up to kOverrun bytes past `b`, and writes as many past `c`.
  static constexpr int64_t kOverrun = 32;
  void (*multiply_small)(const std::byte* a, const std::byte* b, std::byte* c, int64_t count,
                         int64_t m, int64_t k, int64_t n) = nullptr;
};

using Gemms = std::array<Gemm, kDTypeCount>;

// `index` is that of an instruction set in Highway's dispatch tables.
Gemms GemmsAt(size_t index);

}  // namespace tensord::cpu
