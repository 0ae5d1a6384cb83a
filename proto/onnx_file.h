// What the server and its clients both read of an ONNX file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/dtype.h"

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

// Of ONNX's element type with that number. It is our name if we have the type.
std::string OnnxTypeName(int64_t number);

struct WholeOnnx {
  struct Input {
    std::string name;
    std::optional<DType> dtype;
  };

  // The model, with its external data put in.
  std::string bytes;
  // Both are empty if the bytes are no model.
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
};

// Fails if it would pass `limit` bytes.
absl::StatusOr<WholeOnnx> ReadWholeOnnx(const std::filesystem::path& path, size_t limit);

}  // namespace tensord
