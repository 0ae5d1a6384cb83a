#include <algorithm>

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include "server/onnx/passes.h"

namespace tensord::onnx {
namespace {

// Those of its subgraphs too.
void ForEachRead(const Step& step, absl::FunctionRef<void(Slot)> visit) {
  for (const Slot slot : step.inputs) visit(slot);
  for (const auto& attribute : step.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Body>>(attribute.second.get());
    if (subgraph == nullptr) continue;
    for (const Step& inner : (*subgraph)->steps) ForEachRead(inner, visit);
    for (const Slot slot : (*subgraph)->outputs) visit(slot);
  }
}

}  // namespace

void FindLastUses(Body& body) {
  absl::flat_hash_set<Slot> own(body.inputs.begin(), body.inputs.end());
  for (const auto& initializer : body.initializers) own.insert(initializer.first);
  for (const Step& step : body.steps) own.insert(step.outputs.begin(), step.outputs.end());
  own.erase(kLeftOut);

  absl::flat_hash_set<Slot> needed;
  const auto need = [&](Slot slot, std::vector<Slot>& last_uses) {
    if (own.contains(slot) && needed.insert(slot).second) last_uses.push_back(slot);
  };
  for (const Slot slot : body.outputs) need(slot, body.last_uses);
  std::vector<Step> steps;
  for (auto step = body.steps.rbegin(); step != body.steps.rend(); ++step) {
    for (Slot& slot : step->outputs) slot = needed.contains(slot) ? slot : kLeftOut;
    if (std::ranges::count(step->outputs, kLeftOut) == std::ssize(step->outputs)) continue;
    ForEachRead(*step, [&](Slot slot) { need(slot, step->last_uses); });
    steps.push_back(std::move(*step));
  }
  body.steps.assign(std::make_move_iterator(steps.rbegin()), std::make_move_iterator(steps.rend()));
  std::erase_if(body.initializers,
                [&](const auto& entry) { return !needed.contains(entry.first); });
  for (const Slot slot : body.inputs) need(slot, body.last_uses);
}

}  // namespace tensord::onnx
