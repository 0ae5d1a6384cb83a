// The .safetensors format: a header's length, a header in JSON, and then the tensors' bytes.
#pragma once

#include <istream>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/formats/stored_tensor.h"

namespace tensord {

// Reads the header, and checks that its tensors exactly fill the rest of a file of that size.
absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(std::istream& file, size_t size);

absl::StatusOr<Tensor> ParseSafetensors(const BufferPtr& file,
                                        const std::optional<std::string>& member,
                                        std::optional<DType> expected);

// Fails unless the format has that dtype.
absl::Status CheckFitsSafetensors(const TensorType& type);

absl::Status WriteSafetensors(const NamedTensors& tensors, Sink sink);

}  // namespace tensord
