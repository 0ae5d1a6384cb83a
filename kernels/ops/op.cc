#include "kernels/ops/op.h"

#include <algorithm>
#include <array>
#include <string>

#include <absl/strings/match.h>
#include <fmt/format.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Attribute::Value>> kTypeNames = {
    "a bool",  "an integer", "a float", "a string", "a dtype such as float32", "a list of integers",
    "a scalar"};

absl::Status Coerce(const AttributeSpec& spec, Attribute& attribute) {
  const int64_t* single = std::get_if<int64_t>(&attribute.value);
  if (single != nullptr && spec.type == AttributeType::kInts) attribute.value = Ints{*single};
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

}  // namespace

std::span<const Op> AllOps() {
  static const std::vector<Op> kOps = [] {
    std::vector<Op> ops;
    for (const auto& family : {ElementwiseOps(), ManipulationOps()}) {
      ops.insert(ops.end(), family.begin(), family.end());
    }
    std::sort(ops.begin(), ops.end(), [](const Op& a, const Op& b) { return a.name < b.name; });
    return ops;
  }();
  return kOps;
}

absl::StatusOr<const Op*> FindOp(std::string_view name) {
  for (const Op& op : AllOps()) {
    if (absl::EqualsIgnoreCase({op.name.data(), op.name.size()}, {name.data(), name.size()})) {
      return &op;
    }
  }
  return Error(Reason::kUnknownOp, "unknown op {}; there are: {}", Quote(name),
               JoinNames(AllOps()));
}

absl::StatusOr<Attributes> CheckSignature(const Op& op, size_t operand_count,
                                          Attributes attributes) {
  if (operand_count != op.inputs.size()) {
    return Error(Reason::kMalformed, "takes {} ({}), but {} came",
                 Counted(op.inputs.size(), "operand"), fmt::join(op.inputs, ", "), operand_count);
  }
  for (auto& entry : attributes) {
    const auto spec = std::find_if(op.attributes.begin(), op.attributes.end(),
                                   [&](const AttributeSpec& s) { return s.name == entry.first; });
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
  }
  return attributes;
}

}  // namespace tensord
