// Lowers a graph to primitives, simplifying as it goes.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include <absl/status/statusor.h>

#include "kernels/graph/graph.h"
#include "kernels/graph/terms.h"

namespace tensord {

// At least what planning takes for a node, an input or an output.
inline constexpr size_t kPlanningBytesPerValue = 1024;

struct PlanOptions {
  // A result of more bytes that only rearranges a session's tensor stays a view.
  size_t views_above = SIZE_MAX;
  // Told now and then how much memory the planning will soon take. Its failure ends the planning.
  std::function<absl::Status(size_t bytes)> on_growth;
  // What each extent that depends on data is taken for. Such terms are only good for their types.
  std::optional<int64_t> assumed_extent;
};

// Checks dtypes and shapes. Drops no-ops, merges views and harmless cast chains, and shares common
// subexpressions. It does no algebra, so that every result keeps its bits. The graph is a segment
// of a Program, unless an extent is assumed.
absl::StatusOr<Terms> Lower(const Graph& graph, std::span<const InputType> inputs,
                            const Abilities& abilities, const PlanOptions& options = {});

}  // namespace tensord
