#include "kernels/graph/program.h"

#include <algorithm>
#include <optional>
#include <utility>

#include <absl/container/flat_hash_map.h>

namespace tensord {
namespace {

// Calls `visit(value)` for each value that the node uses.
template <class Node, class Visitor>
void ForEachUse(Node& node, const Visitor& visit) {
  for (auto& operand : node.operands) {
    if (auto* reference = std::get_if<Graph::Reference>(&operand)) visit(reference->value);
  }
  for (auto& value : node.measurement) visit(value);
}

std::set<size_t> MovedInputs(const Graph& graph) {
  std::set<size_t> moved;
  for (const Graph::Node& node : graph.nodes) {
    if (!node.op->crosses_devices) continue;
    ForEachUse(node, [&](size_t value) {
      if (value < graph.inputs.size()) moved.insert(value);
    });
  }
  if (moved.empty()) return moved;
  for (const Graph::Node& node : graph.nodes) {
    if (!node.op->crosses_devices) ForEachUse(node, [&](size_t value) { moved.erase(value); });
  }
  for (const Graph::Output& output : graph.outputs) moved.erase(output.value);
  return moved;
}

// Puts a node that only measures before each that needs it.
void CutInHalves(Graph& graph) {
  std::vector<size_t> renumbered(graph.inputs.size());
  size_t next = 0;
  for (size_t& input : renumbered) input = next++;
  for (Graph::Node& node : std::exchange(graph.nodes, {})) {
    ForEachUse(node, [&](size_t& value) { value = renumbered[value]; });
    if (node.needs_measuring()) {
      graph.nodes.emplace_back(node).only_measures = true;
      while (node.measurement.size() < Graph::Node::kMeasurementValues) {
        node.measurement.push_back(next++);
      }
    }
    for (size_t i = 0; i < node.result_count(); ++i) renumbered.push_back(next++);
    graph.nodes.push_back(std::move(node));
  }
  for (Graph::Output& output : graph.outputs) output.value = renumbered[output.value];
}

class Splitter {
 public:
  Splitter(Graph graph, Program& program) : graph_(std::move(graph)), program_(program) {
    CutInHalves(graph_);
    values_.resize(graph_.inputs.size());
    for (size_t input = 0; input < values_.size(); ++input) values_[input].variable = input;
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      first_results_.push_back(values_.size());
      values_.resize(values_.size() + graph_.nodes[node].result_count(), {node});
    }
    ChooseSegments();
  }

  void Split() && {
    std::vector<std::vector<size_t>> nodes_of(program_.segments.size());
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      nodes_of[segment_of_[node]].push_back(node);
    }
    for (size_t segment = 0; segment < nodes_of.size(); ++segment) Fill(segment, nodes_of[segment]);
    std::vector<bool> used_later(program_.variable_count);
    for (auto segment = program_.segments.rbegin(); segment != program_.segments.rend();
         ++segment) {
      for (auto& [variable, is_last_use] : segment->inputs) {
        is_last_use = !used_later[variable];
        used_later[variable] = true;
      }
    }
    program_.segments[0].graph.inputs = std::move(graph_.inputs);
    program_.segments[0].graph.name = graph_.name;
  }

 private:
  struct ValueInfo {
    // None for an input.
    std::optional<size_t> node;
    // Once a later segment has asked for it.
    std::optional<size_t> variable;
    // Within the segment of its node.
    size_t local = 0;
  };

  // Extents that do not depend on each other are measured together, as early as they can be.
  void ChooseSegments() {
    const std::vector<Graph::Node>& nodes = graph_.nodes;
    std::vector<size_t> earliest(nodes.size());
    for (size_t node = 0; node < nodes.size(); ++node) {
      ForEachUse(nodes[node], [&](size_t value) {
        const std::optional<size_t> maker = values_[value].node;
        if (!maker) return;
        earliest[node] = std::max(earliest[node], earliest[*maker] + nodes[*maker].only_measures);
      });
    }
    const size_t last = std::ranges::max(earliest);
    program_.segments.resize(last + 1);
    segment_of_.assign(nodes.size(), last);
    for (size_t node = nodes.size(); node-- > 0;) {
      if (nodes[node].only_measures) segment_of_[node] = earliest[node];
      ForEachUse(nodes[node], [&](size_t value) {
        const std::optional<size_t> maker = values_[value].node;
        if (maker) segment_of_[*maker] = std::min(segment_of_[*maker], segment_of_[node]);
      });
    }
  }

  // Makes it an output of the segment that computes it.
  size_t VariableOf(size_t value) {
    auto& [node, variable, local] = values_[value];
    if (!variable && node) {
      Program::Segment& source = program_.segments[segment_of_[*node]];
      const bool is_extent = graph_.nodes[*node].only_measures && value == first_results_[*node];
      source.graph.outputs.push_back(
          {local, is_extent ? Graph::Use::kExtent : Graph::Use::kCarried});
      source.outputs.push_back(variable.emplace(program_.variable_count++));
    }
    return variable.value_or(value);
  }

  void Fill(size_t index, const std::vector<size_t>& nodes) {
    Program::Segment& segment = program_.segments[index];
    const bool is_last = index + 1 == program_.segments.size();
    absl::flat_hash_map<size_t, size_t> taken;  // By value: which of the segment's inputs it is.
    const auto take = [&](size_t value) {
      const std::optional<size_t> maker = values_[value].node;
      if (maker && segment_of_[*maker] == index) return;
      if (taken.emplace(value, taken.size()).second) segment.inputs.push_back({VariableOf(value)});
    };
    for (size_t input = 0; index == 0 && input < graph_.inputs.size(); ++input) take(input);
    for (const size_t node : nodes) ForEachUse(graph_.nodes[node], take);
    if (is_last) {
      for (const Graph::Output& output : graph_.outputs) take(output.value);
    }

    const auto localize = [&](size_t& value) {
      const auto found = taken.find(value);
      value = found != taken.end() ? found->second : values_[value].local;
    };
    size_t next = taken.size();
    segment.graph.inputs.resize(next);
    for (const size_t node : nodes) {
      Graph::Node& moved = segment.graph.nodes.emplace_back(std::move(graph_.nodes[node]));
      ForEachUse(moved, localize);
      for (size_t i = 0; i < moved.result_count(); ++i) {
        values_[first_results_[node] + i].local = next++;
      }
    }
    if (!is_last) return;
    segment.graph.outputs = std::move(graph_.outputs);
    for (Graph::Output& output : segment.graph.outputs) localize(output.value);
  }

  Graph graph_;
  Program& program_;
  std::vector<ValueInfo> values_;
  // By node.
  std::vector<size_t> first_results_;
  std::vector<size_t> segment_of_;
};

}  // namespace

Program::Program(Graph graph)
    : variable_count(graph.inputs.size()),
      moved_inputs(MovedInputs(graph)),
      calls_models(graph.calls_models()) {
  for (const Graph::Node& node : graph.nodes) {
    if (const std::string* device = node.target_device()) target_devices.insert(*device);
  }
  if (!calls_models && std::ranges::any_of(graph.nodes, &Graph::Node::needs_measuring)) {
    Splitter(std::move(graph), *this).Split();
    return;
  }
  Segment& only = segments.emplace_back(Segment{std::move(graph)});
  only.inputs.reserve(variable_count);
  for (size_t input = 0; input < variable_count; ++input) only.inputs.push_back({input});
}

size_t Program::Footprint() const {
  constexpr size_t kPerLink = 64;
  size_t bytes =
      sizeof *this + kPerLink * (target_devices.size() + moved_inputs.size() + bound.size());
  for (const Segment& segment : segments) {
    bytes +=
        segment.graph.Footprint() + kPerLink * (segment.inputs.size() + segment.outputs.size());
  }
  return bytes;
}

}  // namespace tensord
