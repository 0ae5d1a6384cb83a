// One tensor as a .safetensors file with a checksum. docs/storage.md gives the format.
#pragma once

#include <string>

#include "kernels/core/device.h"
#include "kernels/core/tensor.h"
#include "server/runtime/state/disk.h"

namespace tensord {

struct TensorLabel {
  std::string name;
  TensorType type;
  std::string device;
};

// The most that the file of so many bytes takes of a disk.
size_t DiskBytesFor(size_t bytes);

// The elements are on the context's device. The file is new, and is not synced yet.
absl::StatusOr<File> WriteTensorFile(const Path& path, const TensorLabel& label,
                                     const BufferPtr& elements, const RunContext& context);

// These two fail with kDamaged if the file is not as it was written.
absl::StatusOr<TensorLabel> ReadTensorLabel(const Path& path);
absl::StatusOr<BufferPtr> ReadTensorFile(const Path& path, size_t bytes, const RunContext& context);

std::string ChecksumOf(std::string_view text);
absl::StatusOr<std::string> ChecksumOf(const BufferPtr& elements, const RunContext& context);

}  // namespace tensord
