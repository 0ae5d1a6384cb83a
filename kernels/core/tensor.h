// A dense, row-major array in host memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/dtype.h"
#include "kernels/core/shape.h"

namespace tensord {

struct TensorType {
  DType dtype = DType::kBool;
  Shape shape;

  int64_t count() const { return ElementCount(shape); }
  size_t bytes() const { return static_cast<size_t>(count()) * SizeOf(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "float32[3, 4]"
std::string ToString(const TensorType& type);

// Immutable, and cheap to copy: copies share their elements.
class Tensor {
 public:
  // `buffer` holds exactly `type.bytes()`, and nobody writes to it again.
  Tensor(TensorType type, BufferPtr buffer) : type_(std::move(type)), buffer_(std::move(buffer)) {}

  // Copies little-endian elements. Fails unless there are as many bytes as `type` needs.
  static absl::StatusOr<Tensor> FromBytes(TensorType type, std::span<const std::byte> bytes);

  // Copies `values` into a tensor of one axis: Tensor::Of<float>({1, 2, 3}).
  template <class T>
  static Tensor Of(const std::vector<T>& values) {
    BufferPtr buffer = Buffer::OnHeap(values.size() * sizeof(T));
    std::copy(values.begin(), values.end(), reinterpret_cast<T*>(buffer->data()));
    return {{DTypeOf<T>(), {std::ssize(values)}}, std::move(buffer)};
  }

  // The same elements in another shape. Fails unless it has as many.
  absl::StatusOr<Tensor> WithShape(Shape shape) const;

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  const BufferPtr& buffer() const { return buffer_; }
  std::span<const std::byte> bytes() const { return {buffer_->data(), buffer_->size()}; }

  // The elements, for as long as the tensor lives. Throws std::invalid_argument unless T is its
  // type.
  template <class T>
  std::span<const T> values() const {
    RequireDType(DTypeOf<T>());
    return {reinterpret_cast<const T*>(buffer_->data()), buffer_->size() / sizeof(T)};
  }

 private:
  void RequireDType(DType asked) const;

  TensorType type_;
  BufferPtr buffer_;
};

// Fails, giving both counts, unless `type` takes exactly `bytes`.
absl::Status CheckByteCount(const TensorType& type, size_t bytes);

// Makes every byte 0 or 1. Kernels assume that of bools, so this runs wherever they enter.
void NormalizeBools(Buffer& buffer);

}  // namespace tensord
