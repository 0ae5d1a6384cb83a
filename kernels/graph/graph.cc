#include "kernels/graph/graph.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {

absl::StatusOr<Graph> Graph::OfOneOp(const Op& op, const std::vector<bool>& given,
                                     Attributes attributes) {
  absl::StatusOr<Attributes> checked = CheckSignature(op, given.size(), std::move(attributes));
  if (!checked.ok()) return InContext(op.name, checked.status());
  Graph graph{.name = op.name};
  Node& node = graph.nodes.emplace_back(Node{&op, {}, *std::move(checked)});
  node.operands.reserve(given.size());
  graph.inputs.reserve(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i]) {
      node.operands.emplace_back(Reference{graph.inputs.size()});
      graph.inputs.push_back(op.NameOfOperand(i, given.size()));
    } else if (op.IsOptional(i)) {
      node.operands.emplace_back(std::monostate());
    } else {
      graph.inputs.push_back(op.NameOfOperand(i, given.size()));
      return graph.AtInput(graph.inputs.size() - 1, MissingOperand());
    }
  }
  return graph;
}

bool Graph::Node::needs_measuring() const {
  if (op->measure == nullptr) return false;
  if (operands.size() < op->inputs.size()) return true;  // The last has been left out.
  const auto* constant = std::get_if<Tensor>(&operands.back());
  const bool is_a_number = std::holds_alternative<Scalar>(operands.back()) ||
                           (constant != nullptr && constant->type().count() == 1);
  return !op->last_operand_may_be_extent || !is_a_number;
}

const std::string* Graph::Node::target_device() const {
  if (!op->crosses_devices) return nullptr;
  const auto found = attributes.find("device");
  return found == attributes.end() ? nullptr : &std::get<std::string>(found->second.value);
}

absl::Status Graph::Node::CheckResultCount(size_t count) const {
  if (count == names.size()) return absl::OkStatus();
  return Error(Reason::kMalformed, "has {}, but {} came", Counted(count, "result"),
               Counted(names.size(), "output name"));
}

absl::Status MissingOperand() {
  return Error(Reason::kMalformed, "it has no tensor, name or scalar, and is not optional");
}

std::string Graph::Node::Describe() const {
  if (origin != nullptr) return fmt::format("{}: {}", *origin, op->name);
  if (names.empty()) return std::string(op->name);
  return fmt::format("node {} ({} = {})", position, Quote(names[0]), op->name);
}

bool Graph::calls_models() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.op->calls_a_model; });
}

absl::Status Graph::CheckInputCount(size_t count) const {
  if (count == inputs.size()) return absl::OkStatus();
  return Error(Reason::kMalformed, "the graph has {}, but {} came", Counted(inputs.size(), "input"),
               count);
}

absl::Status Graph::AtInput(size_t index, const absl::Status& status) const {
  if (status.ok()) return status;
  return InContext(name, InContext(fmt::format("input {}", Quote(inputs[index])), status));
}

std::vector<std::string_view> Graph::ValueNames() const {
  std::vector<std::string_view> names(inputs.begin(), inputs.end());
  for (const Node& node : nodes) {
    if (node.only_measures) {
      names.insert(names.end(), node.result_count(), node.op->name);
    } else {
      names.insert(names.end(), node.names.begin(), node.names.end());
    }
  }
  return names;
}

size_t Graph::Footprint() const {
  constexpr size_t kPerAllocation = 96;
  size_t bytes = sizeof(Graph) + outputs.capacity() * sizeof(Output);
  for (const std::string& input : inputs) bytes += kPerAllocation + input.size();
  for (const Node& node : nodes) {
    bytes += sizeof(Node) + kPerAllocation + (node.origin ? node.origin->size() : 0);
    for (const std::string& name : node.names) bytes += sizeof(std::string) + 2 * name.size();
    for (const Operand& operand : node.operands) {
      const Tensor* constant = std::get_if<Tensor>(&operand);
      bytes += sizeof(Operand) + (constant ? 3 * kPerAllocation + constant->bytes().size() : 0);
    }
    for (const auto& entry : node.attributes) {
      const Ints* ints = std::get_if<Ints>(&entry.second.value);
      const auto* text = std::get_if<std::string>(&entry.second.value);
      bytes += 2 * kPerAllocation + (ints ? ints->capacity() * sizeof(int64_t) : 0) +
               (text ? 2 * text->size() : 0);
    }
  }
  return bytes;
}

absl::Status GraphChecker::AddInput(std::string_view name) {
  RETURN_IF_ERROR(InContext("graph inputs", Define(name)));
  graph_.inputs.emplace_back(name);
  return absl::OkStatus();
}

absl::Status GraphChecker::AddNode(std::string_view op_name, std::vector<NamedOperand> operands,
                                   Attributes attributes,
                                   const std::vector<std::string_view>& results) {
  const size_t index = graph_.nodes.size();
  const absl::StatusOr<const Op*> op = FindOp(op_name);
  if (!op.ok()) return InContext(fmt::format("node {}", index), op.status());
  Graph::Node& node = graph_.nodes.emplace_back(Graph::Node{.op = *op, .position = index});
  node.names.assign(results.begin(), results.end());
  absl::Status status = CompleteNode(node, std::move(operands), std::move(attributes));
  if (status.ok()) return status;
  return InContext(results.empty() || results[0].empty()
                       ? fmt::format("node {} ({})", index, node.op->name)
                       : node.Describe(),
                   status);
}

absl::Status GraphChecker::CompleteNode(Graph::Node& node, std::vector<NamedOperand> operands,
                                        Attributes attributes) {
  ASSIGN_OR_RETURN(node.attributes,
                   CheckSignature(*node.op, operands.size(), std::move(attributes)));
  if (!node.op->outputs[0].variadic || node.names.empty()) {
    RETURN_IF_ERROR(node.CheckResultCount(node.op->outputs.size()));
  }
  for (NamedOperand& operand : operands) {
    if (const auto* name = std::get_if<std::string_view>(&operand)) {
      if (*name == node.names[0] && !values_.contains(node.names[0])) {
        return Error(Reason::kMalformed, "uses its own output {}", Quote(*name));
      }
      ASSIGN_OR_RETURN(const size_t value, Resolve(*name));
      node.operands.emplace_back(Graph::Reference{value});
    } else if (auto* constant = std::get_if<Tensor>(&operand)) {
      node.operands.emplace_back(std::move(*constant));
    } else if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      node.operands.emplace_back(*scalar);
    } else if (node.op->IsOptional(node.operands.size())) {
      node.operands.emplace_back(std::monostate());
    } else {
      return InContext(fmt::format("operand {}", node.operands.size()), MissingOperand());
    }
  }
  for (const std::string& name : node.names) RETURN_IF_ERROR(Define(name));
  return absl::OkStatus();
}

absl::Status GraphChecker::AddOutput(std::string_view name) {
  const absl::StatusOr<size_t> value = Resolve(name);
  if (!value.ok()) return InContext("graph outputs", value.status());
  graph_.outputs.push_back({*value});
  return absl::OkStatus();
}

absl::StatusOr<Graph> GraphChecker::Finish() && {
  if (graph_.outputs.empty()) return Error(Reason::kMalformed, "the graph lists no outputs");
  return std::move(graph_);
}

absl::Status GraphChecker::Define(std::string_view name) {
  if (name.empty()) return Error(Reason::kMalformed, "a name may not be empty");
  if (!values_.emplace(std::string(name), values_.size()).second) {
    return Error(Reason::kMalformed, "the name {} is already taken", Quote(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> GraphChecker::Resolve(std::string_view name) const {
  const auto found = values_.find(absl::string_view(name.data(), name.size()));
  if (found != values_.end()) return found->second;
  return Error(Reason::kMalformed, "{} is neither a graph input nor an earlier node's output",
               Quote(name));
}

}  // namespace tensord
