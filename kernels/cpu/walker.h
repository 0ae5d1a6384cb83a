// Walks a collapsed layout in row-major order, to read or write the elements that it shows.
#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/container/inlined_vector.h>

#include "kernels/core/map_program.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/loops.h"

namespace tensord::cpu {

// Moving elements needs only their size.
template <class Visitor>
void VisitSize(size_t size, const Visitor& visitor) {
  if (size == 4) return visitor(uint32_t{});
  if (size == 8) return visitor(uint64_t{});
  if (size == 1) return visitor(uint8_t{});
  if (size == 2) return visitor(uint16_t{});
  visitor(Complex<uint64_t>{});
}

// Each call that takes a `count` moves on by that many elements. `data` is the buffer's start.
class Walker {
 public:
  // Starts at element `position`. `input` outlives the walker.
  Walker(const MapInput& input, int64_t position);

  // The next elements where they lie, if they are adjacent. Otherwise null, and stays put.
  const std::byte* Borrow(const std::byte* data, int64_t count) {
    if (stride_ != 1 || count > row_length_ - column_) return nullptr;
    const std::byte* elements = data + (row_ + column_) * element_size_;
    Advance(count);
    return elements;
  }

  // The offset of the next elements, if they are all one and the same. Otherwise -1. It stays put.
  int64_t Repeated(int64_t count) const {
    return stride_ == 0 && count <= row_length_ - column_ ? row_ : -1;
  }
  // Asks for what lies `ahead` bytes past the next elements, if those fill much of each cache line.
  [[gnu::always_inline]] void PrefetchIfDense(const std::byte* data, int64_t count,
                                              int64_t ahead) const {
    if (stride_ < 2 || stride_ > 4 || count > row_length_ - column_) return;
    Prefetch(data + (row_ + column_ * stride_) * element_size_ + ahead,
             count * stride_ * element_size_);
  }
  // Within a row.
  void Advance(int64_t count) {
    column_ += count;
    if (column_ == row_length_) NextRow();
  }

  // With null for `data`, it reads the positions themselves. `loops` make some strides faster.
  void Read(const std::byte* data, std::byte* out, int64_t count, const Loops* loops = nullptr);
  // Reads each element from `offsets` past its place.
  void Gather(const std::byte* data, const int64_t* offsets, std::byte* out, int64_t count);
  // Writes elements of `size` bytes. `offsets` may be null, and a negative one skips its element.
  void Write(std::byte* data, const int64_t* offsets, const std::byte* in, size_t size,
             int64_t count);

  int64_t element_size() const { return element_size_; }

 private:
  void NextRow();
  // Calls `body(done, offset, length, rows, step)` for each stretch of a row, or for several whole
  // rows that are `step` apart.
  template <class Body>
  void ForEachGroup(int64_t count, const Body& body);
  // Calls `body(done, offset, length)` for each of those by itself.
  template <class Body>
  void ForEachRun(int64_t count, const Body& body);

  const Layout& layout_;
  int64_t element_size_;
  int64_t row_length_;
  int64_t stride_;
  int64_t row_;  // The offset of its first element.
  int64_t column_;
  absl::InlinedVector<int64_t, 4> row_index_;  // Along each axis but the last.
};

}  // namespace tensord::cpu
