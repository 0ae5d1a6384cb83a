#include "kernels/formats/stored_tensor.h"

#include <algorithm>
#include <cstring>

#include <absl/strings/str_join.h>

#include "kernels/core/errors.h"
#include "kernels/core/layout.h"

namespace tensord {
namespace {

void CopyFromFortranOrder(const TensorType& type, const char* in, std::byte* out) {
  const size_t size = SizeOf(type.dtype);
  const Shape& shape = type.shape;
  const std::vector<int64_t> strides = Layout::RowMajor(shape).strides;
  std::vector<int64_t> index(shape.size());
  int64_t offset = 0;
  for (int64_t left = type.count(); left > 0; --left, in += size) {
    std::memcpy(out + offset * size, in, size);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

}  // namespace

absl::Status StoredTensor::CheckDType(std::optional<DType> expected) const {
  if (is_raw && !expected) {
    return Error(
        Reason::kDType,
        "its elements are 2 raw bytes; if they are bfloat16, put bfloat16: before its name");
  }
  if (!expected || *expected == type.dtype) return absl::OkStatus();
  return Error(Reason::kDType, "it holds {}, not {}; the op `cast` converts", NameOf(type.dtype),
               NameOf(*expected));
}

void StoredTensor::Normalize(Buffer& elements) const {
  if (type.dtype == DType::kBool) NormalizeBools(elements);
  if (!big_endian) return;
  const size_t part = SizeOf(type.dtype) / (KindOf(type.dtype) == Kind::kComplex ? 2 : 1);
  for (size_t i = 0; i < elements.size(); i += part) {
    std::reverse(elements.data() + i, elements.data() + i + part);
  }
}

Tensor StoredTensor::ToTensor(const BufferPtr& elements) const {
  const bool aligned = reinterpret_cast<uintptr_t>(elements->data()) % SizeOf(type.dtype) == 0;
  if (aligned && !fortran_order && !big_endian && type.dtype != DType::kBool) {
    return {type, elements};
  }
  BufferPtr copy = Buffer::OnHeap(elements->size());
  if (fortran_order) {
    CopyFromFortranOrder(type, AsChars(*elements).data(), copy->data());
  } else {
    std::copy_n(elements->data(), elements->size(), copy->data());
  }
  Normalize(*copy);
  return {type, std::move(copy)};
}

absl::StatusOr<size_t> ChooseMember(const std::vector<std::string>& names,
                                    const std::optional<std::string>& wanted) {
  if (names.empty()) return Error(Reason::kMalformed, "it holds no tensor");
  if (!wanted && names.size() == 1) return 0;
  const auto found = std::find(names.begin(), names.end(), wanted);
  if (found != names.end()) return found - names.begin();
  const auto quote = [](std::string* list, const std::string& name) { *list += Quote(name); };
  const std::string list = Shorten(absl::StrJoin(names, ", ", quote), 1000);
  if (wanted) return Error(Reason::kValue, "it has no tensor {}; it has {}", Quote(*wanted), list);
  return Error(Reason::kValue, "it holds {} tensors; choose one as FILE:NAME from {}", names.size(),
               list);
}

}  // namespace tensord
