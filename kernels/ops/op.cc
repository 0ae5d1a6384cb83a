#include "kernels/ops/op.h"

#include <algorithm>
#include <array>
#include <string>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Attribute::Value>> kTypeNames = {
    "a bool",  "an integer", "a float", "a string", "a dtype such as float32", "a list of integers",
    "a number"};

absl::Status Coerce(const AttributeSpec& spec, Attribute& attribute) {
  const auto convert = [&]<class T>(const T& from) -> std::optional<Attribute> {
    if constexpr (kSame<T, int64_t>) {
      if (spec.type == AttributeType::kInts) return Ints{from};
      if (spec.type == AttributeType::kFloat) return static_cast<double>(from);
    }
    if constexpr (OneOf<T, bool, int64_t, double>) {
      if (spec.type == AttributeType::kScalar) return Scalar(from);
    }
    return std::nullopt;
  };
  if (std::optional<Attribute> converted = std::visit(convert, attribute.value)) {
    attribute = *std::move(converted);
  }
  const auto expected = static_cast<size_t>(spec.type);
  if (attribute.value.index() == expected) return absl::OkStatus();
  const auto* text = std::get_if<std::string>(&attribute.value);
  return Error(
      Reason::kMalformed, "attribute {} must be {}, not {}", Quote(spec.name), kTypeNames[expected],
      text ? "the string " + Quote(*text) : std::string(kTypeNames[attribute.value.index()]));
}

template <class Row>
std::string JoinNames(std::span<const Row> rows) {
  std::vector<std::string_view> names;
  for (const Row& row : rows) names.push_back(row.name);
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

absl::Status CheckOperandCount(const Op& op, size_t count) {
  const size_t least = op.inputs.size() - std::ranges::count_if(op.inputs, &Parameter::optional);
  const bool variadic = std::ranges::any_of(op.inputs, &Parameter::variadic);
  const size_t most = variadic ? kMaxArity : op.inputs.size();
  if (count >= least && count <= most) return absl::OkStatus();
  return Error(Reason::kMalformed, "takes {}{} ({}), but {} came",
               least == most ? "" : fmt::format("{} to ", least), Counted(most, "operand"),
               JoinNames<Parameter>(op.inputs), count);
}

// The ops whose names have the longest stretch in common with `name`.
std::vector<std::string_view> NamesLike(std::string_view name) {
  constexpr size_t kShortest = 3;
  constexpr size_t kMostNames = 8;
  std::vector<std::string_view> names;
  for (size_t length = name.size(); length >= kShortest && names.empty(); --length) {
    for (const Op& op : AllOps()) {
      for (size_t start = 0; start + length <= name.size() && names.size() < kMostNames; ++start) {
        if (op.name.find(name.substr(start, length)) == std::string_view::npos) continue;
        names.push_back(op.name);
        break;
      }
    }
  }
  return names;
}

}  // namespace

Parameter::Parameter(const char* text)
    : name(text),
      optional(name.ends_with('?')),
      variadic(name.find("...") != std::string_view::npos) {
  name = name.substr(0, name.find_first_of("?."));
}

std::string Op::NameOfOperand(size_t index, size_t operand_count) const {
  const size_t many = std::ranges::find_if(inputs, &Parameter::variadic) - inputs.begin();
  if (index < many) return std::string(inputs[index].name);
  const size_t extra = operand_count - inputs.size();
  if (index > many + extra) return std::string(inputs[index - extra].name);
  return fmt::format("{}[{}]", inputs[many].name, index - many);
}

std::span<const Op> AllOps() {
  static const std::vector<Op> kOps = [] {
    std::vector<Op> ops;
    for (const auto& family :
         {AccumulationOps(), AttentionOps(), CreationOps(), EinsumOps(),  ElementwiseOps(),
          FourierOps(),      IndexingOps(),  JoiningOps(),  LinalgOps(),  ManipulationOps(),
          ModelOps(),        ProductOps(),   QuantileOps(), RandomOps(),  ReductionOps(),
          ResamplingOps(),   SolvingOps(),   SortingOps(),  SpecialOps(), StridedOps(),
          WindowOps()}) {
      for (const Op& op : family) ops.push_back(op);
    }
    std::sort(ops.begin(), ops.end(), [](const Op& a, const Op& b) { return a.name < b.name; });
    return ops;
  }();
  return kOps;
}

absl::StatusOr<const Op*> FindOp(std::string_view name) {
  static const auto kByName = [] {
    absl::flat_hash_map<std::string_view, const Op*> ops;
    for (const Op& op : AllOps()) ops[op.name] = &op;
    return ops;
  }();
  if (const auto found = kByName.find(name); found != kByName.end()) return found->second;
  constexpr size_t kLongerThanAny = 32;
  const std::string lower = absl::AsciiStrToLower(std::string(name.substr(0, kLongerThanAny)));
  if (lower != name && kByName.contains(lower)) return kByName.at(lower);
  const std::vector<std::string_view> similar = NamesLike(lower);
  return Error(Reason::kUnknownOp, "unknown op {}; {}ListOps and `tensorctl ops` list all",
               Quote(name),
               similar.empty() ? "" : fmt::format("similar: {}; ", fmt::join(similar, ", ")));
}

absl::StatusOr<Attributes> CheckSignature(const Op& op, size_t operand_count,
                                          Attributes attributes) {
  RETURN_IF_ERROR(CheckOperandCount(op, operand_count));
  for (auto& entry : attributes) {
    const auto spec = std::find_if(op.attributes.begin(), op.attributes.end(),
                                   [&](const AttributeSpec& s) { return s.name == entry.first; });
    if (spec == op.attributes.end() &&
        std::ranges::count(op.inputs, entry.first, &Parameter::name) > 0) {
      return Error(Reason::kMalformed, "{} is an operand, not an attribute; the operands are: {}",
                   Quote(entry.first), JoinNames<Parameter>(op.inputs));
    }
    if (spec == op.attributes.end()) {
      return Error(Reason::kMalformed, "has no attribute {}; it has: {}", Quote(entry.first),
                   JoinNames<AttributeSpec>(op.attributes));
    }
    RETURN_IF_ERROR(Coerce(*spec, entry.second));
  }
  for (const AttributeSpec& spec : op.attributes) {
    if (spec.required && !attributes.contains(spec.name)) {
      return Error(Reason::kMalformed, "needs the attribute {}, {}", Quote(spec.name),
                   kTypeNames[static_cast<size_t>(spec.type)]);
    }
    if (spec.fallback) attributes.emplace(spec.name, *spec.fallback);
  }
  return attributes;
}

}  // namespace tensord
