#include "kernels/cpu/reader.h"

#include <algorithm>
#include <cstring>

namespace tensord::cpu {

Reader::Reader(const MapInput& input, const std::byte* data, int64_t position)
    : layout_(input.layout),
      element_size_(static_cast<int64_t>(SizeOf(input.dtype))),
      row_length_(layout_.shape.back()),
      row_stride_(layout_.strides.back()),
      row_(data),
      column_(position % row_length_),
      row_index_(layout_.shape.size() - 1) {
  position /= row_length_;
  for (size_t axis = row_index_.size(); axis-- > 0;) {
    row_index_[axis] = position % layout_.shape[axis];
    position /= layout_.shape[axis];
    row_ += row_index_[axis] * layout_.strides[axis] * element_size_;
  }
}

void Reader::NextRow() {
  column_ = 0;
  for (size_t axis = row_index_.size(); axis-- > 0;) {
    const int64_t step = layout_.strides[axis] * element_size_;
    if (++row_index_[axis] < layout_.shape[axis]) {
      row_ += step;
      return;
    }
    row_ -= (layout_.shape[axis] - 1) * step;
    row_index_[axis] = 0;
  }
}

template <class T>
void Reader::CopyAs(T* out, int64_t count) {
  constexpr int64_t kWorthACall = 8;
  while (count > 0) {
    const int64_t run = std::min(count, row_length_ - column_);
    const T* in = reinterpret_cast<const T*>(row_) + column_ * row_stride_;
    if (run < kWorthACall || row_stride_ > 1) {
      for (int64_t i = 0; i < run; ++i) out[i] = in[i * row_stride_];
    } else if (row_stride_ == 1) {
      std::memcpy(out, in, run * sizeof(T));
    } else {
      std::fill_n(out, run, *in);
    }
    out += run;
    count -= run;
    Advance(run);
  }
}

void Reader::CopyTo(std::byte* out, int64_t count) {
  switch (element_size_) {
    case 1:
      return CopyAs(reinterpret_cast<uint8_t*>(out), count);
    case 2:
      return CopyAs(reinterpret_cast<uint16_t*>(out), count);
    case 4:
      return CopyAs(reinterpret_cast<uint32_t*>(out), count);
    case 8:
      return CopyAs(reinterpret_cast<uint64_t*>(out), count);
    default:
      return CopyAs(reinterpret_cast<Complex<uint64_t>*>(out), count);
  }
}

}  // namespace tensord::cpu
