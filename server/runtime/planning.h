// Planning for a request: within its tenant's memory, and only once for the same types.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/graph/frame.h"
#include "server/runtime/operands.h"
#include "server/runtime/request.h"

namespace tensord {

// For the frame's segment, with its constants folded. `program_key` tells the program from all
// others of the tenant, or is empty. It adds to `spent` unless the plan was cached.
Outcome<std::shared_ptr<const Plan>> FindOrMakePlan(const Request& request,
                                                    std::string_view program_key,
                                                    const Frame& frame, size_t views_above,
                                                    const RunContext& context,
                                                    std::chrono::nanoseconds& spent);

struct Explanation {
  Program program;
  // They may have unknown extents.
  std::vector<TensorType> outputs;
  // Of the first segment, as if all its inputs came with the request. None if those have unknown
  // extents.
  std::optional<Plan> plan;

  bool is_partial() const { return !plan || program.segments.size() > 1; }
};

bool HaveUnknownExtents(std::span<const Operand> operands);

// Fails as running the graph would, as far as that does not depend on data.
Outcome<Explanation> Explain(const Request& request, Graph graph, std::span<const Operand> operands,
                             std::string_view device);

}  // namespace tensord
