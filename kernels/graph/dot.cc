#include <iterator>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/graph/plan.h"

namespace tensord {
namespace {

// Quote escapes what would end a DOT string or start an escape in it; this leaves off its quotes.
std::string Label(std::string_view name) {
  const std::string quoted = Quote(name);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace

std::string ToDot(const Graph& graph, const Plan& plan) {
  std::string dot = "digraph plan {\n";
  const auto out = std::back_inserter(dot);
  for (const Plan::Input& input : plan.inputs) {
    fmt::format_to(out, "  s{} [label=\"{}\"];\n", input.slot, Label(graph.inputs[input.index]));
  }
  const auto draw_constant = [&](int slot) {
    fmt::format_to(out, "  s{} [label=\"constant\", shape=plaintext];\n", slot);
  };
  std::vector<bool> used(plan.slots.size());
  for (const Plan::Step& step : plan.steps) {
    std::vector<std::string_view> ops;
    for (const int node : step.nodes) ops.push_back(graph.nodes[node].op->name);
    fmt::format_to(out, "  s{} [label=\"{}\\n{} x {}\", shape=box];\n", step.writes,
                   fmt::join(ops, ", "), plan.slots[step.writes].count,
                   NameOf(plan.slots[step.writes].dtype));
    for (const int read : step.reads) {
      used[read] = true;
      fmt::format_to(out, "  s{} -> s{};\n", read, step.writes);
    }
  }
  const std::vector<std::string_view> names = graph.ValueNames();
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    used[plan.outputs[i].term] = true;
    fmt::format_to(out, "  out{0} [label=\"{1}\\n{2}\", peripheries=2];\n  s{3} -> out{0};\n", i,
                   Label(names[graph.outputs[i]]), ToString(plan.outputs[i].type),
                   plan.outputs[i].term);
  }
  for (const Plan::Constant& constant : plan.constants) {
    if (used[constant.slot]) draw_constant(constant.slot);
  }
  for (const Plan::Step& step : plan.folded_steps) {
    if (used[step.writes]) draw_constant(step.writes);
  }
  return dot + "}\n";
}

}  // namespace tensord
