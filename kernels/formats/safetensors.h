// The .safetensors format: a header's length, a header in JSON, and then the tensors' bytes.
#pragma once

#include <istream>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/files.h"
#include "kernels/formats/stored_tensor.h"

namespace tensord {

using SafetensorsMetadata = std::map<std::string, std::string>;

// Reads the header, and checks that its tensors exactly fill the rest of a file of that size.
absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(std::istream& file, size_t size,
                                                          SafetensorsMetadata* metadata = nullptr);

absl::StatusOr<Tensor> ParseSafetensors(const BufferPtr& file,
                                        const std::optional<std::string>& member,
                                        std::optional<DType> expected);

// Fails unless the format has that dtype.
absl::Status CheckFitsSafetensors(const TensorType& type);

// All that comes before the bytes of these tensors, which fit the format.
std::string SafetensorsHeader(const std::vector<std::pair<std::string, TensorType>>& tensors,
                              const SafetensorsMetadata& metadata = {});

absl::Status WriteSafetensors(const NamedTensors& tensors, Sink sink);

}  // namespace tensord
