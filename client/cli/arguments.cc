#include "client/cli/arguments.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "kernels/core/errors.h"
#include "kernels/formats/array_text.h"
#include "kernels/formats/number_text.h"
#include "kernels/formats/tensor_file.h"

namespace tensord {
namespace {

// "2,3", "[2, 3]", "(2,)" or "[]"
std::optional<Ints> ParseInts(absl::string_view text) {
  if ((absl::ConsumePrefix(&text, "[") && !absl::ConsumeSuffix(&text, "]")) ||
      (absl::ConsumePrefix(&text, "(") && !absl::ConsumeSuffix(&text, ")"))) {
    return std::nullopt;
  }
  Ints ints;
  if (text.empty()) return ints;
  for (const absl::string_view entry : absl::StrSplit(absl::StripSuffix(text, ","), ',')) {
    if (!absl::SimpleAtoi(entry, &ints.emplace_back())) return std::nullopt;
  }
  return ints;
}

Attribute ParseAttribute(const std::string& text) {
  if (const std::optional<DType> dtype = DTypeNamed(text)) return *dtype;
  if (const std::optional<Scalar> scalar = ParseScalar(text)) {
    if (const auto* value = std::get_if<bool>(&scalar->number())) return *value;
    if (const auto* value = std::get_if<int64_t>(&scalar->number())) return *value;
    if (const auto* value = std::get_if<double>(&scalar->number())) return *value;
    return *scalar;
  }
  if (std::optional<Ints> ints = ParseInts(text)) return *std::move(ints);
  return text;
}

}  // namespace

FileOperand SplitMember(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return {text};
  for (size_t colon = text.find(':'); colon != text.npos; colon = text.find(':', colon + 1)) {
    const std::optional<FileFormat> format = FormatOf(std::string_view(text).substr(0, colon));
    if (format && IsArchive(*format)) return {text.substr(0, colon), text.substr(colon + 1)};
  }
  return {text};
}

absl::StatusOr<Operand> ParseOperand(const std::string& text, const TableOptions& table,
                                     std::optional<DType> declared) {
  if (text.starts_with('@')) return RemoteTensor{text.substr(1)};
  if (absl::EqualsIgnoreCase(text, "none")) return std::nullopt;
  const size_t mark = std::min(text.find_first_of(":["), text.size());
  const std::string prefix = text.substr(0, mark);
  std::optional<DType> dtype = mark < text.size() ? DTypeNamed(prefix) : std::nullopt;
  if (dtype && text[mark] == '[') {
    if (std::optional<Ints> shape = ParseInts(text.substr(mark))) return TensorType{*dtype, *shape};
    return Error(Reason::kMalformed, "{} is no type; for a tensor of these values, write {}:[...]",
                 Quote(text), prefix);
  }
  if (!dtype && mark > 0 && text.compare(mark, 2, ":[") == 0) {
    return Error(Reason::kDType, "{} is no dtype; see `tensorctl run --help`", Quote(prefix));
  }
  const std::string rest = dtype ? text.substr(mark + 1) : text;
  if (!dtype) dtype = declared;
  const std::optional<Scalar> scalar = ParseScalar(rest);
  if (scalar && !dtype) return *scalar;
  const FileOperand file = SplitMember(rest);
  std::error_code ignored;
  const bool is_file =
      !scalar && (rest == "-" || FormatOf(file.path) || std::filesystem::exists(rest, ignored));
  if (is_file) return ReadTensorFile(file.path, {dtype, file.member, table});
  double rounded = 0;  // With a dtype, an integer may be past 64 bits.
  const bool is_number = scalar || (dtype && absl::SimpleAtod(rest, &rounded));
  if (!is_number && !Trimmed(rest).starts_with('[')) {
    return Error(Reason::kMalformed,
                 "{} is not a file, a float, a 64-bit integer or an array in [square brackets]; "
                 "a resident tensor is given as @NAME, and an attribute as -a NAME=VALUE",
                 Quote(text));
  }
  absl::StatusOr<Tensor> tensor = ParseArray(rest, dtype);
  if (!tensor.ok()) return InContext(Quote(text), tensor.status());
  return *std::move(tensor);
}

absl::StatusOr<Attributes> ParseAttributes(const std::vector<std::string>& assignments) {
  Attributes attributes;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos || equals + 1 == assignment.size()) {
      return Error(Reason::kMalformed, "expected an attribute as NAME=VALUE, not {}",
                   Quote(assignment));
    }
    const std::string name = assignment.substr(0, equals);
    if (!attributes.emplace(name, ParseAttribute(assignment.substr(equals + 1))).second) {
      return Error(Reason::kMalformed, "the attribute {} is given twice", Quote(name));
    }
  }
  return attributes;
}

}  // namespace tensord
