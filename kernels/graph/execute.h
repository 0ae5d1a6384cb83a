// Runs a plan on a device.
#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <variant>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"
#include "kernels/graph/plan.h"

namespace tensord {

// A graph input: a tensor's elements, on the host or on the device, or a scalar. A buffer that has
// no other owner may be overwritten.
using Argument = std::variant<BufferPtr, Scalar>;

// Where a run happens, what ends it early, and who pays for its memory.
struct Site {
  Device& device;
  std::stop_token stop;
  AccountPtr account = Account::Unlimited();
  // Asked, once all has been checked, whether the last step may write over a buffer that has
  // another owner. If so, that step cannot be cancelled.
  std::function<bool(const BufferPtr&)> claim;
};

// Where an output is wanted.
struct Destination {
  bool host = true;
  bool device = false;
};

struct Execution {
  // Each is null unless it was wanted. Both are paid for, but for a small constant on the host.
  struct Output {
    BufferPtr on_host;
    BufferPtr on_device;
  };

  std::vector<Output> outputs;
  std::chrono::nanoseconds computed{};
};

// Turns the plan's folded steps into constants. They run on the device that the plan is for, so
// that they give the bits that it would give eagerly.
absl::Status FoldConstants(const Graph& graph, Plan& plan, const Site& site);
// The most that this takes, of the device's memory and of the host's.
size_t FoldingBytes(const Plan& plan);

// A scalar as the plan takes that input. Fails if it does not fit the dtype.
absl::StatusOr<BufferPtr> Convert(const Scalar& scalar, const Graph& graph,
                                  const Plan::Input& input);

// Fills a buffer for each slot of `plan.inputs`, and leaves the others null. Fails if a scalar
// does not fit its dtype. The arguments have the types that the plan was made for.
absl::StatusOr<std::vector<BufferPtr>> Bind(const Graph& graph, const Plan& plan,
                                            std::vector<Argument> arguments);

// The plan's constants have been folded, `slots` come from Bind, and each output has a destination.
absl::StatusOr<Execution> Execute(const Graph& graph, const Plan& plan,
                                  std::vector<BufferPtr> slots,
                                  std::span<const Destination> destinations, const Site& site);

}  // namespace tensord
