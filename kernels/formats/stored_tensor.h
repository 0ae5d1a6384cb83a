// Where and how a file holds a tensor.
#pragma once

#include <cstddef>
#include <string>

#include "kernels/core/tensor.h"

namespace tensord {

struct StoredTensor {
  // Empty in a file that can hold only one.
  std::string name;
  TensorType type;
  size_t offset = 0;
  bool big_endian = false;
  bool fortran_order = false;

  // Gives whole elements, as read from the file, our byte order and our bools.
  void Normalize(Buffer& elements) const;
};

}  // namespace tensord
