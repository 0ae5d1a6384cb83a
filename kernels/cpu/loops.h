// The inner loops of reductions and of copies, built once per instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/map_program.h"

// Hints for the loop that follows. GCC would unroll a short one before it thought of vectors.
#ifdef __clang__
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#define TENSORD_KEEP_AS_A_LOOP
#define TENSORD_INTERLEAVE
#else
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#define TENSORD_KEEP_AS_A_LOOP _Pragma("GCC unroll 8")
// For a function: mixes its independent vectors, of which the processor alone finds too few.
#define TENSORD_INTERLEAVE [[gnu::optimize("schedule-insns", "sched-pressure")]]
#endif

namespace tensord::cpu {

// A core reads memory faster from this many places at once than from one.
inline constexpr int64_t kAbreast = 4;
using Abreast = std::array<const void*, kAbreast>;

// The order in which a row is folded: each lane takes up to kFoldDepth elements in turn, and such
// blocks are combined in turn. Then the lanes are combined by halves, and last what is left over.
template <class T>
inline constexpr int64_t kFoldLanes = std::min<size_t>(128 / sizeof(T), 32);
inline constexpr int64_t kFoldDepth = 16;

template <class Fn, class T, size_t kLanes>
[[gnu::always_inline]] inline T FoldLanes(const std::array<T, kLanes>& lanes) {
  if constexpr (kLanes == 1) {
    return lanes[0];
  } else {
    std::array<T, kLanes / 2> half;
    TENSORD_KEEP_AS_A_LOOP
    for (size_t i = 0; i < kLanes / 2; ++i) half[i] = Fn::Of(lanes[i], lanes[kLanes / 2 + i]);
    return FoldLanes<Fn>(half);
  }
}

struct Folds {
  // Combines `a` and `b` element by element. `out` may be `a`.
  void (*pairs)(void* out, const void* a, const void* b, int64_t count);
  // The same with `out` and each of the lines in turn.
  void (*lines)(void* out, const Abreast& lines, int64_t count);
  // From shape [rows, length, width] to [rows, width]. `room` is as large as `in`, and may be it.
  void (*rows)(void* out, const void* in, void* room, int64_t rows, int64_t length, int64_t width);
};

// Copies elements that are a small, fixed distance apart, such as one channel of an image: `length`
// of them from each of `rows` places that are `step` apart.
using Pick = void (*)(void* out, const void* in, int64_t length, int64_t rows, int64_t step);

struct Loops {
  // For kAdd, kMultiply, kMaximum and kMinimum.
  std::array<std::array<Folds, kDTypeCount>, 4> folds;
  // For elements of 1, 2, 4 and 8 bytes, at strides of 0 to 4.
  std::array<std::array<Pick, 5>, 4> pick;
  // Copies whole cache lines to an aligned place, past the cache. That saves reading them first.
  void (*stream)(void* out, const void* in, size_t bytes);
  // Before another thread may read what has been streamed.
  void (*end_streaming)();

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
