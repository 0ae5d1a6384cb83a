// Where and how a file holds a tensor.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/tensor.h"

namespace tensord {

using NamedTensors = std::map<std::string, Tensor>;

// Fills a buffer with the next of a stored tensor's bytes.
using ElementReader = std::function<absl::Status(Buffer&)>;

inline std::string_view AsChars(const Buffer& buffer) {
  return {reinterpret_cast<const char*>(buffer.data()), buffer.size()};
}

struct StoredTensor {
  // Empty in a file that can hold only one.
  std::string name;
  TensorType type;
  size_t offset = 0;
  bool big_endian = false;
  bool fortran_order = false;
  // The file says only that the elements have two bytes, which is how NumPy saves bfloat16.
  bool is_raw = false;

  // Fails unless it has the dtype that its reader has named, as the reader of a raw one must.
  absl::Status CheckDType(std::optional<DType> expected) const;

  // Gives whole elements, as read from the file, our byte order and our bools.
  void Normalize(Buffer& elements) const;

  // From all its elements as read from the file. They are copied only if they must change.
  Tensor ToTensor(const BufferPtr& elements) const;
};

// The place of `wanted` among an archive's names. With none wanted, there must be just one.
absl::StatusOr<size_t> ChooseMember(const std::vector<std::string>& names,
                                    const std::optional<std::string>& wanted);

}  // namespace tensord
