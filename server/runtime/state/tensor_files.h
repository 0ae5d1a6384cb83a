// One tensor as a .safetensors file with a checksum. docs/storage.md gives the format.
#pragma once

#include <optional>
#include <string>

#include "kernels/core/device.h"
#include "server/runtime/session.h"
#include "server/runtime/state/disk.h"

namespace tensord {

struct TensorLabel {
  std::string name;
  // Of the elements in the file.
  TensorType type;
  std::string device;
  // The tensor's shape, if it repeats them.
  std::optional<Shape> broadcast_to;

  static TensorLabel Of(const std::string& name, const Resident& tensor);
  // Such a tensor, whose buffer is to hold the file's elements.
  Resident ToResident() const;
};

// The most that the file of so many bytes takes of a disk.
size_t DiskBytesFor(size_t bytes);

// The tensor is on the context's device. A view is written in row-major order, without what it
// repeats. The file is new, and is not synced yet.
absl::StatusOr<File> WriteTensorFile(const Path& path, const std::string& name,
                                     const Resident& tensor, const RunContext& context);

// These two fail with kDamaged if the file is not as it was written.
absl::StatusOr<TensorLabel> ReadTensorLabel(const Path& path);
absl::StatusOr<BufferPtr> ReadTensorFile(const Path& path, size_t bytes, const RunContext& context);

std::string ChecksumOf(std::string_view text);
absl::StatusOr<std::string> ChecksumOf(const BufferPtr& elements, const RunContext& context);

}  // namespace tensord
