#include "server/onnx/operators.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include "server/onnx/formulas.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

AttributeType TypeOf(const Op& op, std::string_view name) {
  const auto spec = std::ranges::find(op.attributes, name, &AttributeSpec::name);
  if (spec == op.attributes.end()) Fail(Reason::kMalformed, "has no attribute {}", Quote(name));
  return spec->type;
}

Attribute FromFile(const Node& n, const std::string& name, AttributeType type) {
  switch (type) {
    case AttributeType::kBool:
      return n.Flag(name);
    case AttributeType::kString:
      return n.Text(name);
    case AttributeType::kDType:
      return OrFail(DTypeOfNumber(n.Int(name)));
    case AttributeType::kInts:
      return n.Get<Ints>(name);
    default:
      return n.Int(name);
  }
}

Attribute FromInput(const Array& x, AttributeType type) {
  if (type == AttributeType::kInts) return ReadInts(x);
  if (type == AttributeType::kInt) return ReadInt(x);
  if (type == AttributeType::kFloat) return ReadFloat(x);
  return ReadScalar(x);
}

// `roles` says of each input whether it is a tensor, a scalar, or the attribute of that name.
Arrays OwnOp(const Node& n) {
  const Op& op = *OrFail(FindOp(n.step().type));
  const auto roles = n.Get<Strings>("roles", Strings(n.inputs().size(), "tensor"));
  Arrays operands;
  Attributes attributes;
  for (size_t i = 0; i < n.inputs().size(); ++i) {
    const std::string& role = roles.at(i);
    if (role == "tensor" || role == "scalar") {
      operands.push_back(role == "tensor" ? n[i] : Array(ReadScalar(n[i])));
    } else {
      attributes.emplace(role, FromInput(n[i], TypeOf(op, role)));
    }
  }
  if (op.calls_a_model) return n.tracer().Call(n.Text("model"), std::move(operands));
  for (const auto& [name, value] : n.step().attributes) {
    if (name != "roles") attributes.emplace(name, FromFile(n, name, TypeOf(op, name)));
  }
  return n.tracer().Apply(op.name, operands, std::move(attributes));
}

// Gives 1 if its first input is true. Otherwise the message and the other inputs say why not.
Arrays Require(const Node& n) {
  if (ReadInt(Cast(n[0], DType::kInt64)) != 0) return n.Constant(Ints{1});
  Strings found;
  for (const Array& x : n.inputs().subspan(1)) found.push_back(std::to_string(ReadInt(x)));
  Fail(Reason::kShape, "{}, but is {}", Quote(n.Text("message")), absl::StrJoin(found, " and "));
}

}  // namespace

const Operator* FindOperator(std::string_view name) {
  static const auto kByName = [] {
    absl::flat_hash_map<std::string_view, Operator> all;
    for (const Operators& family :
         {AttentionOperators(), ControlOperators(), CreationOperators(), DetectionOperators(),
          ElementwiseOperators(), IndexingOperators(), NetworkOperators(), QuantizationOperators(),
          RecurrentOperators(), ReductionOperators(), ResizeOperators(), SamplingOperators(),
          ShapeOperators(), SignalOperators(), WindowOperators()}) {
      for (const Operator& op : family) all.emplace(op.name, op);
    }
    return all;
  }();
  const auto found = kByName.find(name);
  return found != kByName.end() ? &found->second : nullptr;
}

const Operator* FindOwnOperator(std::string_view name) {
  static const Operator kRequire{"require", Require};
  static const Operator kOwn{kOwnDomain, OwnOp};
  return name == kRequire.name ? &kRequire : FindOp(name).ok() ? &kOwn : nullptr;
}

}  // namespace tensord::onnx
