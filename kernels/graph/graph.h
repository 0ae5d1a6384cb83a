// A graph whose ops, attributes and names have been checked. It has no dtypes or shapes yet.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "kernels/ops/op.h"

namespace tensord {

// For its nodes, its inputs and its outputs, each.
inline constexpr int kMaxGraphSize = 100'000;

// Values are numbered: the inputs first, then each node's results.
struct Graph {
  struct Reference {
    size_t value;
  };
  // A monostate is an optional operand that is left out.
  using Operand = std::variant<Reference, Tensor, Scalar, std::monostate>;

  struct Node {
    const Op* op;
    std::vector<Operand> operands;
    Attributes attributes;
    // Of its results. None in an eager call, whose outputs are all that the op gives.
    std::vector<std::string> names;

    // The device that the node asks for its result to be on, or null.
    const std::string* target_device() const;
    absl::Status CheckResultCount(size_t count) const;
  };

  std::vector<std::string> inputs;
  std::vector<Node> nodes;
  std::vector<size_t> outputs;
  // Those that its nodes ask for. A graph runs on one device, so each must be that one.
  std::set<std::string> target_devices;

  // An eager call: one node, whose operands are the graph's inputs.
  static absl::StatusOr<Graph> OfOneOp(const Op& op, size_t operand_count, Attributes attributes);

  bool is_eager() const { return nodes.size() == 1 && nodes[0].names.empty(); }

  // How an error names a node.
  std::string Describe(size_t node) const;

  // By number.
  std::vector<std::string_view> ValueNames() const;

  // About how much memory it holds.
  size_t Footprint() const;
};

absl::Status MissingOperand();

// Resolves names as they come. Add the inputs, then the nodes in running order, then the outputs.
class GraphChecker {
 public:
  using NamedOperand = std::variant<std::string_view, Tensor, Scalar, std::monostate>;

  absl::Status AddInput(std::string_view name);
  absl::Status AddNode(std::string_view op, std::vector<NamedOperand> operands,
                       Attributes attributes, const std::vector<std::string_view>& results);
  absl::Status AddOutput(std::string_view name);
  absl::StatusOr<Graph> Finish() &&;

 private:
  absl::Status Define(std::string_view name);
  absl::StatusOr<size_t> Resolve(std::string_view name) const;
  absl::Status CompleteNode(Graph::Node& node, std::vector<NamedOperand> operands,
                            Attributes attributes);

  Graph graph_;
  absl::flat_hash_map<std::string, size_t> values_;
};

}  // namespace tensord
