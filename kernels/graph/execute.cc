#include "kernels/graph/execute.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Runs `steps`, and brings the slots in `wanted` to the host.
absl::StatusOr<std::chrono::nanoseconds> RunSteps(const Plan& plan,
                                                  const std::vector<Plan::Step>& steps,
                                                  std::vector<BufferPtr>& slots,
                                                  const std::vector<int>& wanted, Device& device,
                                                  const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.OpenStream(stop));
  for (const Plan::Constant& constant : plan.constants) slots[constant.slot] = constant.buffer;
  // All uploads come first, so that the kernels are timed without them.
  for (const Plan::Step& step : steps) {
    for (size_t i = 0; i < step.reads.size(); ++i) {
      BufferPtr& buffer = slots[step.reads[i]];
      if (buffer == nullptr || buffer->size() == SizeOf(step.program.inputs[i].dtype)) continue;
      ASSIGN_OR_RETURN(buffer, stream->ToDevice(std::move(buffer)));
    }
  }
  std::vector<const Buffer*> inputs;
  for (const Plan::Step& step : steps) {
    inputs.clear();
    for (const int slot : step.reads) inputs.push_back(slots[slot].get());
    if (step.overwrites && slots[*step.overwrites].use_count() == 1) {
      slots[step.writes] = slots[*step.overwrites];
    } else {
      ASSIGN_OR_RETURN(slots[step.writes], stream->Allocate(step.result_bytes()));
    }
    RETURN_IF_ERROR(stream->Map(step.program, inputs, *slots[step.writes]));
    for (const int slot : step.frees) slots[slot].reset();
  }
  for (const int slot : wanted) {
    ASSIGN_OR_RETURN(slots[slot], stream->ToHost(std::move(slots[slot])));
  }
  return stream->Finish();
}

}  // namespace

absl::Status FoldConstants(Plan& plan, Device& device, const std::stop_token& stop) {
  if (plan.folded_steps.empty()) return absl::OkStatus();
  std::vector<BufferPtr> slots(plan.slot_count);
  std::vector<int> results;
  for (const Plan::Step& step : plan.folded_steps) results.push_back(step.writes);
  RETURN_IF_ERROR(RunSteps(plan, plan.folded_steps, slots, results, device, stop).status());
  for (const int slot : results) {
    // A cached plan holds none of the device's budget.
    BufferPtr copy = Buffer::OnHeap(slots[slot]->size());
    std::copy_n(slots[slot]->data(), copy->size(), copy->data());
    plan.constants.push_back({slot, std::move(copy)});
  }
  plan.folded_steps = std::vector<Plan::Step>();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<BufferPtr>> Bind(const Graph& graph, const Plan& plan,
                                            std::vector<Argument> arguments) {
  std::vector<BufferPtr> slots(plan.slot_count);
  for (const Plan::Input& input : plan.inputs) {
    Argument& argument = arguments[input.index];
    if (auto* buffer = std::get_if<BufferPtr>(&argument)) {
      slots[input.slot] = std::move(*buffer);
      continue;
    }
    const absl::StatusOr<Tensor> converted = std::get<Scalar>(argument).ToTensor(input.dtype);
    // Only a node can ask for a dtype other than the default, which always fits.
    if (!converted.ok()) return InContext(graph.Describe(input.node), converted.status());
    slots[input.slot] = converted->buffer();
  }
  return slots;
}

absl::StatusOr<Execution> Execute(const Plan& plan, std::vector<BufferPtr> slots, Device& device,
                                  const std::stop_token& stop) {
  std::vector<int> wanted;
  for (const Output& output : plan.outputs) wanted.push_back(output.term);
  Execution execution;
  ASSIGN_OR_RETURN(execution.computed, RunSteps(plan, plan.steps, slots, wanted, device, stop));
  for (const Output& output : plan.outputs) {
    execution.outputs.emplace_back(output.type, slots[output.term]);
  }
  return execution;
}

}  // namespace tensord
