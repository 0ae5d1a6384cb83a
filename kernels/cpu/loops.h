// The inner loops of reductions and of products, built once per instruction set.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/map_program.h"

// Hints for the loop that follows. GCC would unroll a short one before it thought of vectors.
#ifdef __clang__
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#define TENSORD_KEEP_AS_A_LOOP
#else
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#define TENSORD_KEEP_AS_A_LOOP _Pragma("GCC unroll 8")
#endif

namespace tensord::cpu {

struct Folds {
  // Combines `a` and `b` element by element. `out` may be `a`.
  void (*pairs)(void* out, const void* a, const void* b, int64_t count);
  // From shape [rows, length, width] to [rows, width]. `room` is as large as `in`, and may be it.
  void (*rows)(void* out, const void* in, void* room, int64_t rows, int64_t length, int64_t width);
};

// c[m, n] += a[m, k] @ b[k, n], all row-major with no gaps.
using MultiplyAdd = void (*)(void* c, const void* a, const void* b, int64_t m, int64_t k,
                             int64_t n);

struct Loops {
  // For kAdd, kMultiply, kMaximum and kMinimum.
  std::array<std::array<Folds, kDTypeCount>, 4> folds;
  // For uint32, uint64, float32 and float64.
  std::array<MultiplyAdd, kDTypeCount> multiply_add;

  const Folds& FoldsFor(Opcode combine, DType dtype) const {
    const int index = combine == Opcode::kAdd        ? 0
                      : combine == Opcode::kMultiply ? 1
                      : combine == Opcode::kMaximum  ? 2
                                                     : 3;
    return folds[index][static_cast<size_t>(dtype)];
  }
};

// `index` is that of an instruction set in Highway's dispatch tables.
Loops LoopsAt(size_t index);

}  // namespace tensord::cpu
