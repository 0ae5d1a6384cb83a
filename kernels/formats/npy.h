// NumPy's .npy format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/formats/stored_tensor.h"

namespace tensord {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr size_t kNpyStartBytes = 16 << 10;

// `start` is a file of that size, or its first kNpyStartBytes.
absl::StatusOr<StoredTensor> ParseNpyHeader(std::string_view start, size_t size);

// Reads format versions 1 to 3, in either byte order and either memory order. The format has no
// bfloat16: NumPy saves it as two raw bytes, which are read only if `expected` says what they are.
absl::StatusOr<Tensor> ParseNpy(const BufferPtr& file, std::optional<DType> expected = {});

// All that comes before the elements.
std::string NpyHeader(const TensorType& type);

absl::Status WriteNpy(const Tensor& tensor, Sink sink);

absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace tensord
