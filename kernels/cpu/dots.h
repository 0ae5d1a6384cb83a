// Sums of products that store no product, built once per instruction set. They have the bits that
// multiplying and then folding would give.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/cpu/loops.h"

namespace tensord::cpu {

// For factors of one dtype, which are cast to `sum` as they are loaded.
struct Dots {
  // Rows are at least this long.
  static constexpr int64_t kShortest = 32;

  DType sum = DType::kBool;
  // Of two rows.
  void (*one)(void* out, const void* a, const void* b, int64_t length) = nullptr;
  // Of kAbreast pairs of rows, whose results are `apart` elements from each other.
  void (*several)(void* out, int64_t apart, const Abreast& a, const Abreast& b,
                  int64_t length) = nullptr;
  // Adds each line, times the number that its weight points to, to `out` in turn.
  void (*add_weighted)(void* out, const Abreast& lines, const Abreast& weights,
                       int64_t length) = nullptr;
};

// By the factors' dtype. `index` is that of an instruction set in Highway's dispatch tables.
std::array<Dots, kDTypeCount> DotsAt(size_t index);

}  // namespace tensord::cpu
