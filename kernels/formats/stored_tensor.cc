#include "kernels/formats/stored_tensor.h"

#include <algorithm>

namespace tensord {

void StoredTensor::Normalize(Buffer& elements) const {
  if (type.dtype == DType::kBool) NormalizeBools(elements);
  if (!big_endian) return;
  const size_t part = SizeOf(type.dtype) / (KindOf(type.dtype) == Kind::kComplex ? 2 : 1);
  for (size_t i = 0; i < elements.size(); i += part) {
    std::reverse(elements.data() + i, elements.data() + i + part);
  }
}

}  // namespace tensord
