#include "kernels/formats/npy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"

namespace tensord {
namespace {

// As in NumPy. A header for any dtype of ours is under 1,000 bytes.
constexpr size_t kMaxHeaderBytes = 10'000;
static_assert(12 + kMaxHeaderBytes <= kNpyStartBytes);

// NumPy's type string, without the byte order.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBFloat16) return "V2";
  return fmt::format("{}{}", "biufc"[static_cast<int>(KindOf(dtype))], SizeOf(dtype));
}

// The header, which is a Python dict, from the value of that key on. Empty if it has no such key.
absl::string_view FromValueOf(const char* key, absl::string_view header) {
  const std::string name = fmt::format("'{}'", key);
  const size_t place = header.find(name);
  if (place == header.npos) return {};
  absl::string_view rest = absl::StripLeadingAsciiWhitespace(header.substr(place + name.size()));
  return absl::ConsumePrefix(&rest, ":") ? absl::StripLeadingAsciiWhitespace(rest) : "";
}

// What stands between the marks, if the text begins with the first.
std::optional<std::string> Enclosed(absl::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (end == text.npos || text[0] != open) return std::nullopt;
  return std::string(text.substr(1, end - 1));
}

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

absl::StatusOr<StoredTensor> ParseHeader(std::string text) {
  std::ranges::replace(text, '"', '\'');
  const auto invalid = [&](const char* key) {
    return Error(Reason::kMalformed, "its header has no valid '{}': {}", key, Quote(text));
  };
  const absl::string_view type = FromValueOf("descr", text);
  const std::optional<std::string> descr =
      absl::StartsWith(type, "[") ? "[" : Enclosed(type, '\'', '\'');
  if (!descr) return invalid("descr");
  const absl::string_view order = FromValueOf("fortran_order", text);
  StoredTensor header{.big_endian = descr->starts_with('>'),
                      .fortran_order = absl::StartsWith(order, "True")};
  ASSIGN_OR_RETURN(header.type.dtype, ParseDType(*descr));
  if (!header.fortran_order && !absl::StartsWith(order, "False")) return invalid("fortran_order");
  const std::optional<std::string> extents = Enclosed(FromValueOf("shape", text), '(', ')');
  if (!extents) return invalid("shape");
  // Python 2 wrote an L after each number.
  for (const absl::string_view extent :
       absl::StrSplit(*extents, absl::ByAnyChar(",L"), absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &header.type.shape.emplace_back())) {
      return Error(Reason::kMalformed, "its shape is not a tuple of integers: {}", Quote(*extents));
    }
  }
  RETURN_IF_ERROR(CheckShape(header.type.shape));
  return header;
}

// Removes the magic string, the version, the header's length and the header from `file`.
absl::StatusOr<std::string> TakeHeader(std::string_view& file) {
  if (file.starts_with("PK")) {
    return Error(Reason::kMalformed, "it is a zip archive, as .npz is; give it that extension");
  }
  if (!file.starts_with(kNpyMagic)) return Error(Reason::kMalformed, "it is not a .npy file");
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

absl::StatusOr<StoredTensor> ParseNpyHeader(std::string_view start, size_t size) {
  std::string_view rest = start;
  ASSIGN_OR_RETURN(const std::string text, TakeHeader(rest));
  ASSIGN_OR_RETURN(StoredTensor header, ParseHeader(text));
  header.offset = start.size() - rest.size();
  header.is_raw = header.type.dtype == DType::kBFloat16;
  if (rest.substr(std::min(rest.size(), header.type.bytes())).starts_with(kNpyMagic)) {
    return Error(Reason::kMalformed, "it holds several arrays; save each to a file of its own");
  }
  RETURN_IF_ERROR(CheckByteCount(header.type, size - header.offset));
  return header;
}

absl::StatusOr<Tensor> ParseNpy(const BufferPtr& file, std::optional<DType> expected) {
  ASSIGN_OR_RETURN(const StoredTensor header, ParseNpyHeader(AsChars(*file), file->size()));
  RETURN_IF_ERROR(header.CheckDType(expected));
  return header.ToTensor(Buffer::Part(file, header.offset, header.type.bytes()));
}

std::string NpyHeader(const TensorType& type) {
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   SizeOf(type.dtype) == 1 ? '|' : '<', TypeCode(type.dtype),
                                   fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  constexpr size_t kPreamble = 10;
  header.append(63 - (kPreamble + header.size()) % 64, ' ').push_back('\n');  // Aligns the data.
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  return std::string(kNpyMagic) + version_and_length + header;
}

absl::Status WriteNpy(const Tensor& tensor, Sink sink) {
  RETURN_IF_ERROR(sink(NpyHeader(tensor.type())));
  return sink(AsChars(*tensor.buffer()));
}

absl::Status WriteNpy(const std::string& path, const Tensor& tensor) {
  return WriteFile(path, {NpyHeader(tensor.type()), AsChars(*tensor.buffer())});
}

}  // namespace tensord
