// Part of a matrix, as products take their operands.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/dtype.h"
#include "kernels/core/shape.h"

namespace tensord::cpu {

struct Block {
  const std::byte* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  // From an element to the next in its column and in its row.
  int64_t down;
  int64_t along = 1;

  int64_t element_size() const { return static_cast<int64_t>(SizeOf(dtype)); }
  const std::byte* At(int64_t row, int64_t column) const {
    return data + (row * down + column * along) * element_size();
  }
  Block Part(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {At(row, column), dtype, height, width, down, along};
  }
  Block Transposed() const { return {data, dtype, columns, rows, along, down}; }

  // With gaps or without.
  bool is_row_major() const { return along == 1 && down >= columns; }
  bool is_column_major() const { return !is_row_major() && Transposed().is_row_major(); }
  // Its rows are the runs of memory.
  Block AsItLies() const { return is_column_major() ? Transposed() : *this; }
};

// A matrix whose element (i, j) lies `corners[i] + offsets[j]` bytes into `data`, as the windows of
// a convolution do.
struct Windows {
  const std::byte* data;
  int64_t rows;
  int64_t columns;
  const int64_t* corners;
  const int64_t* offsets;
};

// Where a product goes: rows that are `stride` elements apart, which it replaces or adds to.
struct Sums {
  std::byte* data;
  int64_t stride;
  bool adds;
};

// The size of the fewest equal parts of about `most` or less, rounded up to a multiple.
inline int64_t Evenly(int64_t total, int64_t most, int64_t multiple) {
  return DivideRoundingUp(total, DivideRoundingUp(total, most) * multiple) * multiple;
}

}  // namespace tensord::cpu
