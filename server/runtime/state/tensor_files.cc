#include "server/runtime/state/tensor_files.h"

#include <algorithm>
#include <sstream>

#include <fcntl.h>
#include <fmt/ranges.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/core/errors.h"
#include "kernels/formats/safetensors.h"
#include "server/runtime/transfer.h"

namespace tensord {
namespace {

// It stays in the cache between the checksum and the disk.
constexpr size_t kPieceBytes = 1 << 20;
constexpr size_t kMostHeaderBytes = 4096;

class Checksum {
 public:
  explicit Checksum(std::string_view start = "") {
    XXH3_64bits_reset(&state_);
    Add(start);
  }

  void Add(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  std::string text() const { return fmt::format("{:016x}", XXH3_64bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

std::string Listed(const Shape& shape) { return fmt::format("{}", fmt::join(shape, ",")); }

Shape ParseListed(const std::string& text) {
  Shape shape;
  std::istringstream extents(text);
  for (int64_t extent = 0; extents >> extent; extents.ignore()) shape.push_back(extent);
  return shape;
}

// It needs no elements, so a damaged label is found before they are read.
std::string ChecksumOf(const TensorLabel& label) {
  Checksum checksum(fmt::format("{}\n{}\n{}\n{}", label.name, NameOf(label.type.dtype),
                                Listed(label.type.shape), label.device));
  if (label.broadcast_to) checksum.Add('\n' + Listed(*label.broadcast_to));
  return checksum.text();
}

std::string HeaderOf(const TensorLabel& label, const std::string& checksum) {
  TensorType stored = label.type;
  if (stored.dtype == DType::kComplex128) {  // The format has none.
    stored.dtype = DType::kFloat64;
    stored.shape = {label.type.count(), 2};
  }
  SafetensorsMetadata metadata = {{"name", label.name},
                                  {"dtype", std::string(NameOf(label.type.dtype))},
                                  {"shape", Listed(label.type.shape)},
                                  {"device", label.device},
                                  {"label_checksum", ChecksumOf(label)},
                                  {"checksum", checksum}};
  if (label.broadcast_to) metadata["broadcast_to"] = Listed(*label.broadcast_to);
  return SafetensorsHeader({{"tensor", stored}}, metadata);
}

struct Header {
  TensorLabel label;
  std::string checksum;
  size_t bytes;
};

absl::StatusOr<Header> ReadHeader(const File& file) {
  const absl::Status damaged = Error(Reason::kDamaged, "its header or its size has changed");
  const size_t size = file.size();
  std::string start(std::min(size, kMostHeaderBytes), '\0');
  RETURN_IF_ERROR(file.Read(0, start.data(), start.size()));
  std::istringstream stream(start);
  SafetensorsMetadata metadata;
  const auto tensors = ListSafetensors(stream, size, &metadata);
  const std::optional<DType> dtype = DTypeNamed(metadata["dtype"]);
  if (!tensors.ok() || tensors->size() != 1 || !dtype) return damaged;
  TensorLabel label{metadata["name"], {*dtype, ParseListed(metadata["shape"])}, metadata["device"]};
  if (metadata.contains("broadcast_to")) label.broadcast_to = ParseListed(metadata["broadcast_to"]);
  const StoredTensor& stored = tensors->front();
  if (ChecksumOf(label) != metadata["label_checksum"] || !CheckShape(label.type.shape).ok() ||
      label.type.bytes() != stored.type.bytes()) {
    return damaged;
  }
  return Header{std::move(label), metadata["checksum"], stored.offset};
}

absl::Status ForEachPiece(const BufferPtr& elements, const RunContext& context, Sink sink) {
  for (size_t at = 0; at < elements->size(); at += kPieceBytes) {
    RETURN_IF_ERROR(CheckNotStopped(context.stop));
    ASSIGN_OR_RETURN(const BufferPtr piece,
                     Fetch(elements, at, std::min(kPieceBytes, elements->size() - at), context));
    RETURN_IF_ERROR(sink(AsChars(*piece)));
  }
  return absl::OkStatus();
}

// A view is halved along its first axis that can be, until it is small enough to copy.
absl::Status ForEachPiece(const Resident& view, const RunContext& context, Sink sink) {
  const Layout& layout = view.view->layout;
  Resident part = view;
  if (view.type.bytes() <= kPieceBytes) {
    RETURN_IF_ERROR(MakeRowMajor(part, context.stop, context.account));
    return ForEachPiece(part.buffer, context, sink);
  }
  const auto is_long = [](int64_t extent) { return extent > 1; };
  const int64_t axis = std::ranges::find_if(layout.shape, is_long) - layout.shape.begin();
  const int64_t half = layout.shape[axis] / 2;
  for (const auto& [start, count] :
       {std::pair<int64_t, int64_t>(0, half), {half, layout.shape[axis] - half}}) {
    part.view->layout = layout.Sliced(axis, start, count);
    part.type.shape = part.view->layout.shape;
    RETURN_IF_ERROR(ForEachPiece(part, context, sink));
  }
  return absl::OkStatus();
}

}  // namespace

TensorLabel TensorLabel::Of(const std::string& name, const Resident& tensor) {
  TensorLabel label{name, tensor.type, tensor.device->name()};
  for (size_t axis = 0; tensor.view && axis < label.type.shape.size(); ++axis) {
    if (tensor.view->layout.strides[axis] != 0 || label.type.shape[axis] <= 1) continue;
    label.type.shape[axis] = 1;
    label.broadcast_to = tensor.type.shape;
  }
  return label;
}

Resident TensorLabel::ToResident() const {
  Resident tensor{{type.dtype, broadcast_to.value_or(type.shape)}};
  if (broadcast_to)
    tensor.view = {Layout::RowMajor(type.shape).BroadcastTo(*broadcast_to), type.count()};
  return tensor;
}

size_t DiskBytesFor(size_t bytes) { return bytes + 2 * kMostHeaderBytes; }

absl::StatusOr<File> WriteTensorFile(const Path& path, const std::string& name,
                                     const Resident& tensor, const RunContext& context) {
  const TensorLabel label = TensorLabel::Of(name, tensor);
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  Checksum checksum;
  size_t end = HeaderOf(label, checksum.text()).size();
  const auto write = [&](std::string_view piece) {
    checksum.Add(piece);
    RETURN_IF_ERROR(file.Write(end, piece));
    // Of whole pages that the next write does not touch.
    if (end >= kPieceBytes) file.StartSync((end / kPieceBytes - 1) * kPieceBytes, kPieceBytes);
    end += piece.size();
    return absl::OkStatus();
  };
  if (tensor.view) {
    Resident distinct = tensor;
    distinct.view->layout.shape = distinct.type.shape = label.type.shape;
    RETURN_IF_ERROR(ForEachPiece(distinct, context, write));
  } else {
    RETURN_IF_ERROR(ForEachPiece(tensor.buffer, context, write));
  }
  RETURN_IF_ERROR(file.Write(0, HeaderOf(label, checksum.text())));
  return file;
}

absl::StatusOr<TensorLabel> ReadTensorLabel(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(Header header, ReadHeader(file));
  return std::move(header.label);
}

absl::StatusOr<BufferPtr> ReadTensorFile(const Path& path, size_t bytes,
                                         const RunContext& context) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  if (header.label.type.bytes() != bytes) return Error(Reason::kDamaged, "its size has changed");
  ASSIGN_OR_RETURN(BufferPtr elements, Allocate(bytes, context));
  Checksum checksum;
  for (size_t at = 0; at < bytes; at += kPieceBytes) {
    RETURN_IF_ERROR(CheckNotStopped(context.stop));
    const auto read = [&](Buffer& piece) {
      RETURN_IF_ERROR(file.Read(header.bytes + at, piece.data(), piece.size()));
      checksum.Add(AsChars(piece));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(
        Fill(Buffer::Part(elements, at, std::min(kPieceBytes, bytes - at)), context, read));
  }
  if (checksum.text() == header.checksum) return elements;
  return Error(Reason::kDamaged, "its elements do not match their checksum");
}

std::string ChecksumOf(std::string_view text) { return Checksum(text).text(); }

absl::StatusOr<std::string> ChecksumOf(const BufferPtr& elements, const RunContext& context) {
  Checksum checksum;
  RETURN_IF_ERROR(ForEachPiece(elements, context, [&](std::string_view piece) {
    checksum.Add(piece);
    return absl::OkStatus();
  }));
  return checksum.text();
}

}  // namespace tensord
