// Walks a strided input of a map in row-major order.
#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/container/inlined_vector.h>

#include "kernels/core/map_program.h"

namespace tensord::cpu {

class Reader {
 public:
  // Starts at element `position`. `input` outlives the reader.
  Reader(const MapInput& input, const std::byte* data, int64_t position);

  // The next `count` elements where they lie, if they are adjacent. Otherwise null, and stays put.
  const std::byte* Borrow(int64_t count) {
    if (row_stride_ != 1 || count > row_length_ - column_) return nullptr;
    const std::byte* elements = row_ + column_ * element_size_;
    Advance(count);
    return elements;
  }

  // Copies the next `count` elements.
  void CopyTo(std::byte* out, int64_t count);

  int64_t element_size() const { return element_size_; }

 private:
  void Advance(int64_t count) {
    column_ += count;
    if (column_ == row_length_) NextRow();
  }
  void NextRow();
  template <class T>
  void CopyAs(T* out, int64_t count);

  const Layout& layout_;
  int64_t element_size_;
  int64_t row_length_;
  int64_t row_stride_;
  const std::byte* row_;
  int64_t column_;
  absl::InlinedVector<int64_t, 4> row_index_;  // Along each axis but the last.
};

}  // namespace tensord::cpu
