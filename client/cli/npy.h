// NumPy's .npy format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/tensor.h"

namespace tensord {

// Reads format versions 1 to 3, in either byte order and either memory order. The format has no
// bfloat16: NumPy saves it as two raw bytes, which are read only if `expected` says what they are.
absl::StatusOr<Tensor> ParseNpy(std::string_view file, std::optional<DType> expected = {});

absl::StatusOr<Tensor> ReadNpy(const std::string& path, std::optional<DType> expected = {});
absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace tensord
