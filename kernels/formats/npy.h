// NumPy's .npy format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/formats/stored_tensor.h"

namespace tensord {

inline constexpr size_t kNpyStartBytes = 16 << 10;

// `start` is the file, or its first kNpyStartBytes. Two raw bytes are reported as bfloat16.
absl::StatusOr<StoredTensor> ParseNpyHeader(std::string_view start);

// Reads format versions 1 to 3, in either byte order and either memory order. The format has no
// bfloat16: NumPy saves it as two raw bytes, which are read only if `expected` says what they are.
// Elements that need no change stay where they are in the file.
absl::StatusOr<Tensor> ParseNpy(const BufferPtr& whole, std::optional<DType> expected = {});

// All that comes before the elements.
std::string NpyHeader(const TensorType& type);

absl::StatusOr<Tensor> ReadNpy(const std::string& path, std::optional<DType> expected = {});
absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace tensord
