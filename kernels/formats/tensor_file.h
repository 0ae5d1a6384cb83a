// Files of tensors, each in the format that its name says.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "kernels/formats/stored_tensor.h"
#include "kernels/formats/table.h"

namespace tensord {

enum class FileFormat { kNpy, kNpz, kSafetensors, kJson, kCsv, kTsv };

// In the order of FileFormat. Each is also an extension.
inline constexpr std::array kFormatNames = {"npy", "npz", "safetensors", "json", "csv", "tsv"};

// By the extension, in either case.
std::optional<FileFormat> FormatOf(std::string_view path);

// Whether it holds any number of tensors, by name.
inline bool IsArchive(FileFormat format) {
  return format == FileFormat::kNpz || format == FileFormat::kSafetensors;
}

struct ReadOptions {
  // Text is read as this dtype, and any other file must hold it.
  std::optional<DType> dtype;
  // Which of an archive's tensors.
  std::optional<std::string> member;
  TableOptions table;
};

// With no format, the content tells it. The tensor may share the file's memory.
absl::StatusOr<Tensor> ParseTensorFile(const BufferPtr& file, std::optional<FileFormat> format,
                                       const ReadOptions& options);

// "-" is standard input.
absl::StatusOr<Tensor> ReadTensorFile(const std::string& path, const ReadOptions& options);

// Whether there is any type that CheckFits refuses.
bool HasLimits(FileFormat format);
absl::Status CheckFits(FileFormat format, const TensorType& type);

// Only an archive keeps the names, and takes more than one.
absl::Status WriteTensorFile(FileFormat format, const NamedTensors& tensors, Sink sink);

}  // namespace tensord
