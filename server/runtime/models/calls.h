// Graphs that call models. Such a graph is traced for its operands' types, which puts each model's
// ops in place of its call, and the result runs like any other graph.
#pragma once

#include <span>
#include <string_view>

#include "server/runtime/job.h"
#include "server/runtime/planning.h"

namespace tensord {

// A static trace is cached. One that has read a value is made anew, and has run in parts.
Outcome<JobResults> RunWithCalls(const Request& request, const Job& job);

// If the trace would need data, the models' outputs have the types that they declare.
Outcome<Explanation> ExplainWithCalls(const Request& request, const Graph& graph,
                                      std::span<const Operand> operands, std::string_view device);

// The graph whose one node calls a model, with that model's inputs and outputs.
Graph GraphOfCall(std::string_view reference, const Model& model);

}  // namespace tensord
