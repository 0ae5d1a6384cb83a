#include "server/onnx/node.h"

#include <utility>

#include "server/onnx/formulas.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

Array ArrayOf(const Stored& stored, Tracer& tracer) {
  const auto* weight = std::get_if<ResidentPtr>(&stored);
  return weight != nullptr ? tracer.Weight(*weight) : tracer.Constant(std::get<Tensor>(stored));
}

}  // namespace

Arrays TraceBody(const Body& body, Scope& scope, Arrays inputs) {
  auto& [tracer, values] = scope;
  tracer.CheckContinues();
  if (inputs.size() != body.inputs.size()) {
    Fail(Reason::kMalformed, "its subgraph has {}, and is given {}",
         Counted(body.inputs.size(), "input"), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) values[body.inputs[i]] = std::move(inputs[i]);
  for (const auto& [slot, stored] : body.initializers) values[slot] = ArrayOf(stored, tracer);
  const auto gather = [&scope](const std::vector<Slot>& slots) {
    Arrays arrays;
    for (const Slot slot : slots) arrays.push_back(slot == kLeftOut ? Array() : scope.values[slot]);
    return arrays;
  };

  const std::string origin(tracer.origin());
  for (const Step& step : body.steps) {
    tracer.SetOrigin(tracer.position(), origin + ": " + step.label);
    tracer.CheckContinues();
    const Arrays results = step.op->trace(Node(step, scope, gather(step.inputs)));
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.outputs[i] == kLeftOut) continue;
      if (i >= results.size() || !results[i].given()) {
        Fail(Reason::kMalformed, "it has no output {}", i);
      }
      values[step.outputs[i]] = results[i];
    }
    for (const Slot slot : step.last_uses) values[slot] = {};
  }
  tracer.SetOrigin(tracer.position(), origin);
  Arrays outputs = gather(body.outputs);
  for (const Slot slot : body.last_uses) values[slot] = {};
  return outputs;
}

int64_t CheckedSize(std::string_view name, int64_t size, int64_t least) {
  if (size >= least && size <= INT32_MAX) return size;
  Fail(Reason::kValue, "{} must be from {} to {}, not {}", name, least, INT32_MAX, size);
}

int64_t Node::Count(std::string_view name, std::optional<int64_t> fallback) const {
  return CheckedSize(name, Int(name, fallback), 1);
}

DType Node::DTypeOr(std::string_view name, DType fallback) const {
  const int64_t number = Int(name, 0);
  return number == 0 ? fallback : OrFail(DTypeOfNumber(number));
}

Array Node::TensorAttribute(std::string_view name) const {
  return ArrayOf(Get<Stored>(name), tracer());
}

std::optional<Ints> Node::IntsFrom(size_t input, std::string_view name) const {
  if ((*this)[input].given()) return ReadInts((*this)[input]);
  return Has(name) ? std::optional(Get<Ints>(name)) : std::nullopt;
}

Array Node::Make(std::string_view op, Attributes attributes) const {
  return tracer().Apply(op, {}, std::move(attributes))[0];
}

Array Node::Full(const Shape& shape, const Scalar& value, DType dtype) const {
  return Make("full", {{"shape", shape}, {"fill_value", value}, {"dtype", dtype}});
}

Array Node::Counting(int64_t count, DType dtype) const {
  return Make("arange", {{"stop", count}, {"dtype", dtype}});
}

Array Node::Constant(const Ints& values) const { return tracer().Constant(Tensor::Of(values)); }

Array Node::Constant(const Floats& values) const { return tracer().Constant(Tensor::Of(values)); }

}  // namespace tensord::onnx
