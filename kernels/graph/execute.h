// Runs a plan on a device.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/graph/plan.h"

namespace tensord {

using Slots = IdVector<SlotId, BufferPtr>;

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
  // Only if it was profiled: how long the kernels had taken by the end of each step.
  std::vector<std::chrono::nanoseconds> step_ends;
};

// Called at the plan's commit, when all has been checked and allocated. It sees to it that the
// replaced inputs which the plan overwrites have no other reader, if need be by putting copies in
// their slots. Queued kernels may still read the buffers that were there, so it keeps those until
// the run ends. Once it has succeeded, the run cannot be stopped.
using Commit = std::function<absl::Status(Slots& slots)>;

// Turns the plan's folded steps into constants. They run on the device that the plan is for, so
// that they give the bits that it would give op by op.
absl::Status FoldConstants(const Graph& graph, Plan& plan, const RunContext& context);
// The most that this takes, of the device's memory and of the host's.
size_t FoldingBytes(const Plan& plan);

// The plan's constants have been folded, and each output has a destination. `slots` hold the plan's
// inputs, of which those that are donated have no other owner.
absl::StatusOr<Execution> Execute(const Graph& graph, const Plan& plan, Slots slots,
                                  std::span<const Destination> destinations,
                                  const RunContext& context, const Commit& commit = nullptr,
                                  bool profiles = false);

}  // namespace tensord
