// ONNX files whose tensors are in other files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

namespace tensord {
namespace onnx {
class TensorProto;
}

struct ExternalData {
  std::filesystem::path path;
  uint64_t offset;
  uint64_t size;
};

// Where a tensor's elements are. That is always within a regular file in `folder` or below it, also
// once links have been followed.
absl::StatusOr<ExternalData> FindExternalData(const onnx::TensorProto& tensor,
                                              const std::filesystem::path& folder);

// The model of a file, with its external data put in. Fails if it would pass `limit` bytes.
absl::StatusOr<std::string> ReadWholeOnnx(const std::filesystem::path& path, size_t limit);

}  // namespace tensord
