#include "kernels/core/tensor.h"

#include <stdexcept>

#include "kernels/core/errors.h"

namespace tensord {

std::string ToString(const TensorType& type) {
  return std::string(NameOf(type.dtype)) + ToString(type.shape);
}

absl::StatusOr<Tensor> Tensor::FromBytes(TensorType type, std::span<const std::byte> bytes) {
  RETURN_IF_ERROR(CheckShape(type.shape));
  RETURN_IF_ERROR(CheckByteCount(type, bytes.size()));
  BufferPtr buffer = Buffer::OnHeap(bytes.size());
  std::copy(bytes.begin(), bytes.end(), buffer->data());
  if (type.dtype == DType::kBool) NormalizeBools(*buffer);
  return Tensor(std::move(type), std::move(buffer));
}

absl::StatusOr<Tensor> Tensor::WithShape(Shape shape) const {
  RETURN_IF_ERROR(CheckShape(shape));
  TensorType type{dtype(), std::move(shape)};
  RETURN_IF_ERROR(CheckByteCount(type, buffer_->size()));
  return Tensor(std::move(type), buffer_);
}

void Tensor::RequireDType(DType asked) const {
  if (asked == dtype()) return;
  throw std::invalid_argument(
      fmt::format("cannot read a {} tensor as {}", NameOf(dtype()), NameOf(asked)));
}

absl::Status CheckByteCount(const TensorType& type, size_t bytes) {
  if (bytes == type.bytes()) return absl::OkStatus();
  return Error(Reason::kMalformed, "{} needs {}, but {} came", ToString(type),
               Counted(type.bytes(), "byte"), bytes);
}

void NormalizeBools(Buffer& buffer) {
  for (std::byte& byte : std::span(buffer.data(), buffer.size())) {
    byte = static_cast<std::byte>(byte != std::byte{0});
  }
}

}  // namespace tensord
