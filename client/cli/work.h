// An op, a graph or a model with its operands, as a command line gives them.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/cli/command_line.h"
#include "tensord/client.h"

namespace tensord {

// What a command asks to have computed: a graph, a model, or else the op that is its subject.
struct Work {
  CommandLine line;
  std::optional<v1::Graph> graph;
  std::optional<ModelSource> model;
  // Those of the graph or the model.
  std::vector<std::string> output_names;
  Attributes attributes;
  std::vector<Operand> operands;

  bool is_op() const { return !graph && !model; }

  // Of an op, as many as the command line has places for. Only the server knows the true count.
  size_t result_count() const {
    if (!is_op()) return output_names.size();
    return std::max<size_t>(line.store_as.empty() ? line.outputs.size() : line.store_as.size(), 1);
  }
  bool stores(size_t result) const {
    return result < line.store_as.size() && !line.store_as[result].empty();
  }

  size_t returned_count() const {
    return result_count() - std::ranges::count_if(line.store_as, std::not_fn(&std::string::empty));
  }

  // Through a Client or a Pipeline.
  auto Send(auto& through, const std::vector<Operand>& inputs, const CallOptions& options) const {
    if (model) return through.RunModel(*model, inputs, options);
    return graph ? through.Run(*graph, inputs, options)
                 : through.Execute(line.subject, inputs, attributes, options);
  }

  // Not for an op.
  absl::StatusOr<v1::ExplainResponse> Explain(const Client& client) const;
};

// Reads its files, once it has checked that the results have somewhere to go. Only for a model does
// it ask the server anything.
absl::StatusOr<Work> ReadWork(const CommandLine& line, const Client& client);

}  // namespace tensord
