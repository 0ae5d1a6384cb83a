// The types of a graph's outputs where extents depend on data, and so no whole plan can be made.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/lower.h"

namespace tensord {

inline bool HasUnknownExtent(const Shape& shape) {
  return std::ranges::count(shape, kUnknownExtent) > 0;
}

// The inputs may have unknown extents too.
//
// Ops state their shape rules only for numbers. So a node with unknown extents is lowered for
// several that might matter to it: the smallest, some large ones, and those that its other operands
// and its attributes suggest. An extent of a result is known if all that it accepts agree on it.
// `of_call` gives the results of a node that calls a model.
absl::StatusOr<std::vector<TensorType>> InferTypes(
    const Graph& graph, std::span<const InputType> inputs, const PlanOptions& options = {},
    const std::function<absl::StatusOr<std::vector<TensorType>>(const Graph::Node&)>& of_call =
        nullptr);

}  // namespace tensord
