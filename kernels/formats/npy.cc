#include "kernels/formats/npy.h"

#include <algorithm>
#include <cstring>
#include <regex>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/layout.h"

namespace tensord {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// As in NumPy. A header for any dtype of ours is under 1,000 bytes.
constexpr size_t kMaxHeaderBytes = 10'000;
static_assert(12 + kMaxHeaderBytes <= kNpyStartBytes);

// NumPy's type string, without the byte order.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBFloat16) return "V2";
  return fmt::format("{}{}", "biufc"[static_cast<int>(KindOf(dtype))], SizeOf(dtype));
}

// An entry of the header, which is a Python dict.
class Entry {
 public:
  Entry(const char* key, const char* value)
      : key_(key), pattern_(fmt::format(R"(['"]{}['"]\s*:\s*{})", key, value)) {}

  // The first group of the value's pattern.
  absl::StatusOr<std::string> In(const std::string& header) const {
    if (std::smatch match; std::regex_search(header, match, pattern_)) return match.str(1);
    return Error(Reason::kMalformed, "its header has no valid '{}': {}", key_, Quote(header));
  }

 private:
  const char* key_;
  std::regex pattern_;
};

absl::StatusOr<DType> ParseDType(std::string_view descr) {
  const std::string_view code =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const auto* found = std::find_if(kAllDTypes.begin(), kAllDTypes.end(),
                                   [&](DType dtype) { return TypeCode(dtype) == code; });
  if (found == kAllDTypes.end()) {
    return Error(Reason::kDType,
                 "its dtype is {}; expected bool, an integer, or a float or complex of at most 64 "
                 "bits a part",
                 descr == "[" ? "structured" : Quote(descr));
  }
  return *found;
}

absl::Status CheckExpected(DType found, std::optional<DType> expected) {
  if (found == DType::kBFloat16 && !expected) {
    return Error(
        Reason::kDType,
        "its elements are 2 raw bytes; if they are bfloat16, put bfloat16: before its name");
  }
  if (!expected || *expected == found) return absl::OkStatus();
  return Error(Reason::kDType, "it holds {}, not {}; the op `cast` converts", NameOf(found),
               NameOf(*expected));
}

absl::StatusOr<StoredTensor> ParseHeader(const std::string& text) {
  static const Entry kDescr("descr", R"(['"]?(\[|[^'"]+))");
  static const Entry kOrder("fortran_order", "(True|False)");
  static const Entry kShape("shape", R"(\(([^)]*)\))");
  ASSIGN_OR_RETURN(const std::string descr, kDescr.In(text));
  ASSIGN_OR_RETURN(const std::string order, kOrder.In(text));
  ASSIGN_OR_RETURN(const std::string extents, kShape.In(text));
  StoredTensor header{.big_endian = descr.starts_with('>'), .fortran_order = order == "True"};
  ASSIGN_OR_RETURN(header.type.dtype, ParseDType(descr));
  // Python 2 wrote an L after each number.
  for (const absl::string_view extent :
       absl::StrSplit(extents, absl::ByAnyChar(",L"), absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &header.type.shape.emplace_back())) {
      return Error(Reason::kMalformed, "its shape is not a tuple of integers: {}", Quote(extents));
    }
  }
  RETURN_IF_ERROR(CheckShape(header.type.shape));
  return header;
}

void CopyFromFortranOrder(const TensorType& type, const char* in, std::byte* out) {
  const size_t size = SizeOf(type.dtype);
  const Shape& shape = type.shape;
  const std::vector<int64_t> strides = Layout::RowMajor(shape).strides;
  std::vector<int64_t> index(shape.size());
  int64_t offset = 0;
  for (int64_t left = type.count(); left > 0; --left, in += size) {
    std::memcpy(out + offset * size, in, size);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

// Removes the magic string, the version, the header's length and the header from `file`.
absl::StatusOr<std::string> TakeHeader(std::string_view& file) {
  if (file.starts_with("PK")) {
    return Error(Reason::kMalformed, "it is a zip archive, as .npz is; unzip it to get .npy files");
  }
  if (!file.starts_with(kMagic)) return Error(Reason::kMalformed, "it is not a .npy file");
  const absl::Status cut = Error(Reason::kMalformed, "it ends inside its header");
  if (file.size() < 12) return cut;
  const int version = static_cast<uint8_t>(file[6]);
  if (version < 1 || version > 3) {
    return Error(Reason::kMalformed, "its format version is {}; expected 1, 2 or 3", version);
  }
  uint32_t length = 0;
  const size_t length_bytes = version == 1 ? 2 : 4;
  std::memcpy(&length, &file[8], length_bytes);
  file.remove_prefix(8 + length_bytes);
  if (length > kMaxHeaderBytes) {
    return Error(Reason::kLimit, "its header has {} bytes; the limit is {}", length,
                 kMaxHeaderBytes);
  }
  if (length > file.size()) return cut;
  std::string header(file.substr(0, length));
  file.remove_prefix(length);
  return header;
}

}  // namespace

absl::StatusOr<StoredTensor> ParseNpyHeader(std::string_view start) {
  std::string_view rest = start;
  ASSIGN_OR_RETURN(const std::string text, TakeHeader(rest));
  ASSIGN_OR_RETURN(StoredTensor header, ParseHeader(text));
  header.offset = start.size() - rest.size();
  return header;
}

absl::StatusOr<Tensor> ParseNpy(const BufferPtr& whole, std::optional<DType> expected) {
  std::string_view file(reinterpret_cast<const char*>(whole->data()), whole->size());
  ASSIGN_OR_RETURN(const StoredTensor header, ParseNpyHeader(file));
  const TensorType& type = header.type;
  RETURN_IF_ERROR(CheckExpected(type.dtype, expected));
  file.remove_prefix(header.offset);
  if (file.size() > type.bytes() && file.substr(type.bytes()).starts_with(kMagic)) {
    return Error(Reason::kMalformed, "it holds several arrays; save each to a file of its own");
  }
  RETURN_IF_ERROR(CheckByteCount(type, file.size()));
  if (!header.fortran_order && !header.big_endian && type.dtype != DType::kBool &&
      header.offset % SizeOf(type.dtype) == 0) {
    return Tensor(type, Buffer::Part(whole, header.offset, file.size()));
  }
  BufferPtr buffer = Buffer::OnHeap(file.size());
  if (header.fortran_order) {
    CopyFromFortranOrder(type, file.data(), buffer->data());
  } else {
    std::memcpy(buffer->data(), file.data(), file.size());
  }
  header.Normalize(*buffer);
  return Tensor(type, std::move(buffer));
}

absl::StatusOr<Tensor> ReadNpy(const std::string& path, std::optional<DType> expected) {
  ASSIGN_OR_RETURN(const BufferPtr file, MapFile(path));
  absl::StatusOr<Tensor> tensor = ParseNpy(file, expected);
  return tensor.ok() ? tensor : InContext(path, tensor.status());
}

std::string NpyHeader(const TensorType& type) {
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   SizeOf(type.dtype) == 1 ? '|' : '<', TypeCode(type.dtype),
                                   fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  constexpr size_t kPreamble = 10;
  header.append(63 - (kPreamble + header.size()) % 64, ' ').push_back('\n');  // Aligns the data.
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  return std::string(kMagic) + version_and_length + header;
}

absl::Status WriteNpy(const std::string& path, const Tensor& tensor) {
  const std::string_view data(reinterpret_cast<const char*>(tensor.bytes().data()),
                              tensor.bytes().size());
  return WriteFile(path, {NpyHeader(tensor.type()), data});
}

}  // namespace tensord
