#include "kernels/cpu/walker.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensord::cpu {
namespace {

constexpr int64_t kWorthACall = 8;

template <class T>
inline void CopyRun(const T* in, int64_t in_stride, T* out, int64_t out_stride, int64_t count) {
  if (count >= kWorthACall && out_stride == 1 && in_stride == 1) {
    std::memcpy(out, in, count * sizeof(T));
  } else if (count >= kWorthACall && out_stride == 1 && in_stride == 0) {
    std::fill_n(out, count, T(*in));
  } else {
    for (int64_t i = 0; i < count; ++i) out[i * out_stride] = in[i * in_stride];
  }
}

// As they are where whole rows are selected.
bool AllEqual(const int64_t* offsets, int64_t count) {
  return count >= kWorthACall && offsets[0] == offsets[count - 1] &&
         std::memcmp(offsets, offsets + 1, (count - 1) * sizeof(int64_t)) == 0;
}

}  // namespace

Walker::Walker(const MapInput& input, int64_t position)
    : layout_(input.layout),
      element_size_(static_cast<int64_t>(SizeOf(input.dtype))),
      row_length_(layout_.shape.back()),
      stride_(layout_.strides.back()),
      row_(layout_.offset),
      column_(position),
      row_index_(layout_.shape.size() - 1) {
  if (position < row_length_) return;  // Dividing takes longer than the rest of a small kernel.
  column_ %= row_length_;
  position /= row_length_;
  for (size_t axis = row_index_.size(); axis-- > 0;) {
    row_index_[axis] = position % layout_.shape[axis];
    position /= layout_.shape[axis];
    row_ += row_index_[axis] * layout_.strides[axis];
  }
}

void Walker::NextRow() {
  column_ = 0;
  for (size_t axis = row_index_.size(); axis-- > 0;) {
    if (++row_index_[axis] < layout_.shape[axis]) {
      row_ += layout_.strides[axis];
      return;
    }
    row_ -= (layout_.shape[axis] - 1) * layout_.strides[axis];
    row_index_[axis] = 0;
  }
}

template <class Body>
void Walker::ForEachGroup(int64_t count, const Body& body) {
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, row_length_ - column_);
    int64_t rows = 1;
    int64_t step = 0;
    if (column_ == 0 && count - done >= 2 * row_length_) {
      const size_t axis = row_index_.size() - 1;
      rows = std::min((count - done) / length, layout_.shape[axis] - row_index_[axis]);
      step = layout_.strides[axis];
      row_index_[axis] += rows - 1;
    }
    body(done, row_ + column_ * stride_, length, rows, step);
    done += rows * length;
    row_ += (rows - 1) * step;
    Advance(length);
  }
}

template <class Body>
void Walker::ForEachRun(int64_t count, const Body& body) {
  ForEachGroup(count, [&](int64_t done, int64_t offset, int64_t run, int64_t rows, int64_t step) {
    for (int64_t row = 0; row < rows; ++row) body(done + row * run, offset + row * step, run);
  });
}

void Walker::Read(const std::byte* data, std::byte* out, int64_t count, const Loops* loops) {
  const int64_t size = element_size_;
  if (loops != nullptr && data != nullptr && size <= 8 && stride_ >= 0 && stride_ <= 4 &&
      row_length_ >= kWorthACall) {
    const Pick pick = loops->pick[std::countr_zero<uint64_t>(size)][stride_];
    return ForEachGroup(count, [=](int64_t done, int64_t offset, auto... rows) {
      pick(out + done * size, data + offset * size, rows...);
    });
  }
  VisitSize(element_size_, [=, this, stride = stride_]<class T>(T) {
    T* const results = reinterpret_cast<T*>(out);
    if (data != nullptr) {
      ForEachRun(count, [=](int64_t done, int64_t offset, int64_t run) {
        CopyRun(reinterpret_cast<const T*>(data) + offset, stride, results + done, 1, run);
      });
    } else if constexpr (OneOf<T, uint32_t, uint64_t>) {
      ForEachRun(count, [=](int64_t done, int64_t offset, int64_t run) {
        auto position = static_cast<T>(offset);
        for (int64_t i = 0; i < run; ++i, position += static_cast<T>(stride))
          results[done + i] = position;
      });
    }
  });
}

void Walker::Gather(const std::byte* data, const int64_t* offsets, std::byte* out, int64_t count) {
  VisitSize(element_size_, [=, this, stride = stride_]<class T>(T) {
    ForEachRun(count, [=](int64_t done, int64_t offset, int64_t run) {
      const T* table = reinterpret_cast<const T*>(data);
      T* results = reinterpret_cast<T*>(out) + done;
      if (AllEqual(offsets + done, run))
        return CopyRun(table + (offset + offsets[done]), stride, results, 1, run);
      for (int64_t i = 0; i < run; ++i) results[i] = table[offset + i * stride + offsets[done + i]];
    });
  });
}

void Walker::Write(std::byte* data, const int64_t* offsets, const std::byte* in, size_t size,
                   int64_t count) {
  VisitSize(size, [=, this, stride = stride_]<class T>(T) {
    ForEachRun(count, [=](int64_t done, int64_t offset, int64_t run) {
      const T* values = reinterpret_cast<const T*>(in) + done;
      T* places = reinterpret_cast<T*>(data) + offset;
      if (offsets == nullptr) return CopyRun(values, 1, places, stride, run);
      for (int64_t i = 0; i < run; ++i) {
        if (offsets[done + i] >= 0) places[i * stride + offsets[done + i]] = values[i];
      }
    });
  });
}

}  // namespace tensord::cpu
