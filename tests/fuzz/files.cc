// The readers of files. Whatever one accepts is a sound tensor, which survives being written and
// read in every format.
#include <algorithm>

#include "kernels/formats/array_text.h"
#include "kernels/formats/number_text.h"
#include "kernels/formats/tensor_file.h"
#include "tests/fuzz/fuzz.h"

namespace tensord {
namespace {

using enum FileFormat;

absl::StatusOr<Tensor> Parse(std::string_view bytes, std::optional<FileFormat> format,
                             const ReadOptions& options) {
  const BufferPtr file = Buffer::OnHeap(bytes.size());
  std::ranges::copy(bytes, reinterpret_cast<char*>(file->data()));
  return ParseTensorFile(file, format, options);
}

// With no format, as it is printed.
Tensor WrittenAndRead(const Tensor& tensor, std::optional<FileFormat> format) {
  std::string bytes;
  const auto sink = [&](std::string_view part) {
    bytes += part;
    return absl::OkStatus();
  };
  const absl::Status written = format ? WriteTensorFile(*format, {{"x", tensor}}, sink)
                                      : PrintTensor(tensor, /*shorten=*/false, sink);
  const absl::StatusOr<Tensor> again = Parse(bytes, format, {.dtype = tensor.dtype()});
  Require(written.ok() && again.ok(), "what is written can be read");
  return *again;
}

void Check(const absl::StatusOr<Tensor>& tensor) {
  if (!tensor.ok()) return;
  const std::span<const std::byte> bytes = tensor->bytes();
  Require(bytes.size() == tensor->type().bytes(), "a tensor has the bytes that its type needs");
  Require(tensor->dtype() != DType::kBool ||
              std::ranges::none_of(bytes, [](std::byte b) { return b > std::byte{1}; }),
          "bools are 0 or 1");
  for (const FileFormat format : {kNpy, kNpz, kSafetensors}) {
    if (!CheckFits(format, tensor->type()).ok()) continue;
    const Tensor again = WrittenAndRead(*tensor, format);
    Require(again.type() == tensor->type() && std::ranges::equal(again.bytes(), bytes),
            "a binary file reads back the same");
  }
  for (const std::optional<FileFormat> format :
       {std::optional<FileFormat>(), {kJson}, {kCsv}, {kTsv}}) {
    if (format && (bytes.empty() || !CheckFits(*format, tensor->type()).ok())) continue;
    const Tensor again = WrittenAndRead(*tensor, format);
    const bool is_table = format == kCsv || format == kTsv;  // Which may lose an axis of extent 1.
    Require(is_table ? again.bytes().size() == bytes.size() : again.type() == tensor->type(),
            "text keeps the type");
    for (int64_t i = 0; i < tensor->type().count(); ++i) {
      Require(ExactText(again, i) == ExactText(*tensor, i), "text keeps all but a NaN's payload");
    }
  }
}

}  // namespace
}  // namespace tensord

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensord;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // With no format, the content chooses among the binary ones.
  Check(Parse(bytes, std::nullopt, {}));
  for (const FileFormat format : {kJson, kCsv, kTsv}) Check(Parse(bytes, format, {}));
  // The size chooses the options, so that the corpus can be plain files.
  const TableOptions table{.header_lines = size % 2, .decimal = size % 4 < 2 ? '.' : ','};
  Check(Parse(bytes, std::nullopt, {kAllDTypes.at(size % kAllDTypes.size()), "x", table}));
  return 0;
}
