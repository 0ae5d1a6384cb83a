#include "client/cli/arguments.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <yaml-cpp/yaml.h>

#include "kernels/core/errors.h"
#include "kernels/formats/npy.h"

namespace tensord {
namespace {

// "2j", "1+2j" or "(1-2e-3j)"
std::optional<Scalar> ParseComplex(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "(") && !absl::ConsumeSuffix(&text, ")")) return std::nullopt;
  if (!absl::ConsumeSuffix(&text, "j")) return std::nullopt;
  double re = 0;
  double im = 0;
  if (absl::SimpleAtod(text, &im)) return std::complex(re, im);
  for (size_t sign = 1; sign < text.size(); ++sign) {
    if ((text[sign] == '+' || text[sign] == '-') && absl::SimpleAtod(text.substr(0, sign), &re) &&
        absl::SimpleAtod(absl::StrReplaceAll(text.substr(sign), {{" ", ""}}), &im)) {
      return std::complex(re, im);
    }
  }
  return std::nullopt;
}

std::optional<Scalar> ParseScalar(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  if (text == "-0") return -0.0;  // As it is printed.
  if (int64_t value = 0; absl::SimpleAtoi(text, &value)) return value;
  if (uint64_t value = 0; absl::SimpleAtoi(text, &value)) return value;
  // An integer that is too long, or in hex, must not pass for a float.
  if (text.find_first_not_of("+-0123456789 ") == absl::string_view::npos ||
      text.find_first_of("xX") != absl::string_view::npos) {
    return std::nullopt;
  }
  if (double value = 0; absl::SimpleAtod(text, &value)) return value;
  return ParseComplex(text);
}

absl::Status Flatten(const YAML::Node& node, const Shape& shape, size_t depth,
                     std::vector<Scalar>& elements) {
  if (node.IsSequence() != (depth < shape.size()) ||
      (node.IsSequence() && static_cast<int64_t>(node.size()) != shape[depth])) {
    return Error(Reason::kShape, "the array is ragged: its first entries give the shape {}",
                 ToString(shape));
  }
  if (node.IsSequence()) {
    for (const YAML::Node& entry : node) {
      RETURN_IF_ERROR(Flatten(entry, shape, depth + 1, elements));
    }
    return absl::OkStatus();
  }
  const std::optional<Scalar> element = ParseScalar(node.Scalar());
  if (!element) {
    return Error(Reason::kValue,
                 "element {} is {}; expected floats or 64-bit integers, with commas between them",
                 elements.size(), node.IsScalar() ? Quote(node.Scalar()) : "missing");
  }
  elements.push_back(*element);
  return absl::OkStatus();
}

// The first of bool, int64, uint64, float64 and complex128 that suits them all.
DType CommonDType(const std::vector<Scalar>& elements) {
  if (elements.empty()) return DType::kFloat64;
  DType widest = DType::kBool;
  bool negative = false;
  for (const Scalar& element : elements) {
    widest = std::max(widest, element.default_dtype());
    const auto* integer = std::get_if<int64_t>(&element.number());
    negative |= integer != nullptr && *integer < 0;
  }
  return widest == DType::kUint64 && negative ? DType::kFloat64 : widest;
}

// YAML would ignore whatever follows the closing bracket, and has comments and aliases.
bool IsOnePlainArray(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += (text[i] == '[' ? 1 : 0) - (text[i] == ']' ? 1 : 0);
    if ((depth == 0) != (i + 1 == text.size()) || absl::StrContains("#&*", text[i])) return false;
  }
  return true;
}

// Read as YAML, which takes all of JSON and also what people type: 1., nan, True, a last comma.
absl::StatusOr<Tensor> ParseArray(const std::string& text, std::optional<DType> dtype) try {
  if (!IsOnePlainArray(text)) {
    return Error(Reason::kMalformed,
                 "expected one array, such as '[[1, 2], [3, 4]]'; with spaces it needs the quotes");
  }
  const YAML::Node root = YAML::Load(text);
  TensorType type;
  for (YAML::Node first = root; first.IsSequence(); first.reset(first[0])) {
    type.shape.push_back(static_cast<int64_t>(first.size()));
    if (first.size() == 0) break;
  }
  RETURN_IF_ERROR(CheckShape(type.shape));
  std::vector<Scalar> elements;
  RETURN_IF_ERROR(Flatten(root, type.shape, 0, elements));
  type.dtype = dtype.value_or(CommonDType(elements));
  BufferPtr buffer = Buffer::OnHeap(type.bytes());
  for (size_t i = 0; i < elements.size(); ++i) {
    RETURN_IF_ERROR(elements[i].Store(type.dtype, buffer->data() + i * SizeOf(type.dtype)));
  }
  return Tensor(std::move(type), std::move(buffer));
} catch (const YAML::Exception& error) {
  return Error(Reason::kMalformed, "not an array: {}", error.msg);
}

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

template <class T>
absl::StatusOr<Operand> Blaming(const std::string& text, absl::StatusOr<T> parsed) {
  if (!parsed.ok()) return InContext(Quote(text), parsed.status());
  return Operand(*std::move(parsed));
}

}  // namespace

absl::StatusOr<Operand> ParseOperand(const std::string& text) {
  if (text.starts_with('@')) return RemoteTensor{text.substr(1)};
  if (absl::EqualsIgnoreCase(text, "none")) return std::nullopt;
  const size_t mark = std::min(text.find_first_of(":["), text.size());
  const std::string prefix = text.substr(0, mark);
  const std::optional<DType> dtype = mark < text.size() ? DTypeNamed(prefix) : std::nullopt;
  if (dtype && text[mark] == '[') {
    if (std::optional<Ints> shape = ParseInts(text.substr(mark))) return TensorType{*dtype, *shape};
    return Error(Reason::kMalformed, "{} is no type; for a tensor of these values, write {}:[...]",
                 Quote(text), prefix);
  }
  if (!dtype && mark > 0 && text.compare(mark, 2, ":[") == 0) {
    return Error(Reason::kDType, "{} is no dtype; see `tensorctl run --help`", Quote(prefix));
  }
  const std::string rest = dtype ? text.substr(mark + 1) : text;
  if (const std::optional<Scalar> scalar = ParseScalar(rest)) {
    return dtype ? Blaming(text, scalar->ToTensor(*dtype)) : Operand(*scalar);
  }
  if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(rest), "[") && !rest.ends_with(".npy")) {
    return Blaming(text, ParseArray(rest, dtype));
  }
  if (std::error_code ignored;
      rest != "-" && !rest.ends_with(".npy") && !std::filesystem::exists(rest, ignored)) {
    return Error(Reason::kMalformed,
                 "{} is not a file, a float, a 64-bit integer or an array in [square brackets]; "
                 "a resident tensor is given as @NAME, and an attribute as -a NAME=VALUE",
                 Quote(text));
  }
  return ReadNpy(rest, dtype);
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
