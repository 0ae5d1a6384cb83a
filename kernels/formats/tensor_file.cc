#include "kernels/formats/tensor_file.h"

#include <absl/strings/match.h>

#include "kernels/core/errors.h"
#include "kernels/formats/array_text.h"
#include "kernels/formats/npy.h"
#include "kernels/formats/npz.h"
#include "kernels/formats/number_text.h"
#include "kernels/formats/safetensors.h"

namespace tensord {
namespace {

using enum FileFormat;
using namespace std::string_view_literals;

const char* NameOf(FileFormat format) { return kFormatNames.at(static_cast<size_t>(format)); }

bool IsTable(FileFormat format) { return format == kCsv || format == kTsv; }

char SeparatorOf(FileFormat format) { return format == kTsv ? '\t' : ','; }

// The binary format that begins with these bytes.
std::optional<FileFormat> Recognize(std::string_view bytes) {
  if (bytes.starts_with(kNpyMagic)) return kNpy;
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return kNpz;
  if (bytes.size() > 8 && bytes.substr(4, 5) == "\0\0\0\0{"sv) return kSafetensors;
  return std::nullopt;
}

absl::StatusOr<Tensor> ParseText(std::string_view bytes, std::optional<FileFormat> format,
                                 const ReadOptions& options) {
  ASSIGN_OR_RETURN(const std::string_view text, AsText(bytes));
  if (Trimmed(text).empty()) return Error(Reason::kMalformed, "it is empty");
  if (format ? format == kJson : LooksLikeArray(text)) return ParseArray(text, options.dtype);
  return ParseTable(text, format ? SeparatorOf(*format) : '\0', options.dtype, options.table);
}

}  // namespace

std::optional<FileFormat> FormatOf(std::string_view path) {
  for (size_t i = 0; i < kFormatNames.size(); ++i) {
    if (absl::EndsWithIgnoreCase({path.data(), path.size()}, std::string(".") + kFormatNames[i])) {
      return static_cast<FileFormat>(i);
    }
  }
  return std::nullopt;
}

absl::StatusOr<Tensor> ParseTensorFile(const BufferPtr& file, std::optional<FileFormat> format,
                                       const ReadOptions& options) {
  const std::optional<FileFormat> found = Recognize(AsChars(*file));
  if (format && found && format != found) {
    return Error(Reason::kMalformed, "it is named .{}, but is {}a .{} file", NameOf(*format),
                 found == kNpz ? "a zip archive, such as a workbook or " : "", NameOf(*found));
  }
  if (!format) format = found;
  if (format == kNpy) return ParseNpy(file, options.dtype);
  if (format == kSafetensors) return ParseSafetensors(file, options.member, options.dtype);
  if (format != kNpz) return ParseText(AsChars(*file), format, options);
  ASSIGN_OR_RETURN(const Npz archive, Npz::Open(*file));
  return archive.Read(options.member, options.dtype);
}

absl::StatusOr<Tensor> ReadTensorFile(const std::string& path, const ReadOptions& options) {
  ASSIGN_OR_RETURN(const BufferPtr file, MapFile(path));
  absl::StatusOr<Tensor> tensor = ParseTensorFile(file, FormatOf(path), options);
  return tensor.ok() ? tensor : InContext(path == "-" ? "standard input" : path, tensor.status());
}

bool HasLimits(FileFormat format) { return IsTable(format) || format == kSafetensors; }

absl::Status CheckFits(FileFormat format, const TensorType& type) {
  if (!HasLimits(format)) return absl::OkStatus();
  return IsTable(format) ? CheckFitsTable(type) : CheckFitsSafetensors(type);
}

absl::Status WriteTensorFile(FileFormat format, const NamedTensors& tensors, Sink sink) {
  if (format == kNpz) return WriteNpz(tensors, sink);
  if (format == kSafetensors) return WriteSafetensors(tensors, sink);
  const Tensor& tensor = tensors.begin()->second;
  if (format == kNpy) return WriteNpy(tensor, sink);
  if (IsTable(format)) return WriteTable(tensor, SeparatorOf(format), sink);
  RETURN_IF_ERROR(WriteJsonArray(tensor, sink));
  return sink("\n");
}

}  // namespace tensord
