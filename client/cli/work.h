// An op or a graph with its operands, as a command line gives them.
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

// What a command asks to have computed: a graph, or else the op that is its subject.
struct Work {
  CommandLine line;
  std::optional<v1::Graph> graph;
  Attributes attributes;
  std::vector<Operand> operands;

  // Of an op, as many as the command line has places for. Only the server knows the true count.
  size_t result_count() const {
    if (graph) return graph->outputs_size();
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
    return graph ? through.Run(*graph, inputs, options)
                 : through.Execute(line.subject, inputs, attributes, options);
  }
};

// Reads its files, once it has checked that the results have somewhere to go.
absl::StatusOr<Work> ReadWork(const CommandLine& line);

}  // namespace tensord
