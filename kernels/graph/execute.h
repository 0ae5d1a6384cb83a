// Runs a plan on a device.
#pragma once

#include <chrono>
#include <stop_token>
#include <variant>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "kernels/graph/plan.h"

namespace tensord {

// A graph input: a tensor's elements on the host, or a scalar. A buffer that has no other owner
// may be overwritten.
using Argument = std::variant<BufferPtr, Scalar>;

struct Execution {
  std::vector<Tensor> outputs;
  std::chrono::nanoseconds computed{};
};

// Turns the plan's folded steps into constants. They run on the device that the plan is for, so
// that they give the bits that it would give eagerly.
absl::Status FoldConstants(Plan& plan, Device& device, const std::stop_token& stop);

// Fills a buffer for each slot of `plan.inputs`, and leaves the others null. Fails if a scalar
// does not fit its dtype. The arguments have the types that the plan was made for.
absl::StatusOr<std::vector<BufferPtr>> Bind(const Graph& graph, const Plan& plan,
                                            std::vector<Argument> arguments);

// The plan's constants have been folded, and `slots` come from Bind.
absl::StatusOr<Execution> Execute(const Plan& plan, std::vector<BufferPtr> slots, Device& device,
                                  const std::stop_token& stop);

}  // namespace tensord
