#include <iterator>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/graph/fuse.h"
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
  IdVector<SlotId, std::string> drawn(plan.slots.size());  // What each holds by now.
  const auto source_of = [&](SlotId slot) {
    if (drawn[slot].empty()) {
      drawn[slot] = fmt::format("constant{}", static_cast<int>(slot));
      fmt::format_to(out, "  {} [label=\"constant\", shape=plaintext];\n", drawn[slot]);
    }
    return drawn[slot];
  };
  for (const Plan::Input& input : plan.inputs) {
    drawn[input.slot] = fmt::format("in{}", static_cast<int>(input.slot));
    fmt::format_to(out, "  {} [label=\"{}\"];\n", drawn[input.slot],
                   Label(graph.inputs[input.index]));
  }
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    const Traits& traits = step.executable->kernel().traits();
    std::vector<std::string_view> ops;
    for (const int node : step.nodes) ops.push_back(graph.nodes[node].op->name);
    size_t bytes = 0;
    for (const SlotId slot : step.writes) bytes += plan.slots[slot].bytes;
    fmt::format_to(out, "  step{} [label=\"{}\\n{}, {}\", shape=box];\n", i, fmt::join(ops, ", "),
                   traits.name, FormatBytes(bytes));
    std::vector<SlotId> sources(step.reads.begin(), step.reads.end());
    if (traits.writes == Writes::kIntoBase && step.executable->kernel().in_place) {
      IndexIn(sources, step.writes[0]);
    }
    for (const SlotId slot : sources) {
      const std::string source = source_of(slot);
      fmt::format_to(out, "  {} -> step{};\n", source, i);
    }
    for (const SlotId slot : step.writes) drawn[slot] = fmt::format("step{}", i);
  }
  const std::vector<std::string_view> names = graph.ValueNames();
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string source = source_of(plan.outputs[i].slot);
    fmt::format_to(out, "  out{0} [label=\"{1}\\n{2}\", peripheries=2];\n  {3} -> out{0};\n", i,
                   Label(names[graph.outputs[i].value]), ToString(plan.outputs[i].type), source);
  }
  return dot + "}\n";
}

}  // namespace tensord
