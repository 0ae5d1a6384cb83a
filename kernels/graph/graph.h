// A graph whose ops, attributes and names have been checked. It has no dtypes or shapes yet.
#pragma once

#include <memory>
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
    // An extent, and what is kept with it.
    static constexpr size_t kMeasurementValues = 1 + Measurement::kMaxKept;

    const Op* op;
    std::vector<Operand> operands;
    Attributes attributes;
    // Of its results. If there are none, all that the op gives follow the graph's outputs.
    std::vector<std::string> names;
    // In the graph that the caller sent.
    size_t position = 0;

    // A Program cuts a node that needs measuring in two. The results of the first half are the
    // values that the second half takes as its `measurement`.
    bool only_measures = false;
    std::vector<size_t> measurement;
    // If a model has recorded it: the call and the model's own node, for errors.
    std::shared_ptr<const std::string> origin;

    // Whether its results' shape depends on data that is not in the node.
    bool needs_measuring() const;
    // How many values it adds to the graph's numbering.
    size_t result_count() const { return only_measures ? kMeasurementValues : names.size(); }
    absl::Status CheckResultCount(size_t count) const;
    // The device that it asks for its result to be on, or null.
    const std::string* target_device() const;
    // How an error names it.
    std::string Describe() const;
  };

  // What an output is for: the caller, a later segment's kernels, or the planning of those.
  enum class Use { kResult, kCarried, kExtent };

  struct Output {
    size_t value;
    Use use = Use::kResult;
  };

  std::vector<std::string> inputs;
  std::vector<Node> nodes;
  std::vector<Output> outputs;
  // For errors that are no node's. It may be empty.
  std::string_view name;

  // A graph of one node. `given` has a flag for each operand: those that are given are its inputs,
  // and the others are left out.
  static absl::StatusOr<Graph> OfOneOp(const Op& op, const std::vector<bool>& given,
                                       Attributes attributes);

  bool calls_models() const;
  absl::Status CheckInputCount(size_t count) const;
  // The same status, said of an input if it is an error.
  absl::Status AtInput(size_t index, const absl::Status& status) const;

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
