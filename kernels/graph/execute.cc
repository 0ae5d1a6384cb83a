#include "kernels/graph/execute.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

bool IsSoleOwner(const BufferPtr& buffer) {
  // Unlike use_count, dropping a copy orders this after the reads of those who let go before.
  if (buffer.use_count() != 1) return false;
  BufferPtr(buffer).reset();
  return true;
}

// Replaces `buffer` by a copy in the device's memory.
absl::Status Upload(BufferPtr& buffer, Stream& stream) {
  ASSIGN_OR_RETURN(BufferPtr copy, stream.Allocate(buffer->size()));
  RETURN_IF_ERROR(stream.Copy(buffer, copy));
  buffer = std::move(copy);
  return absl::OkStatus();
}

// Readable once the stream has finished.
absl::StatusOr<BufferPtr> OnHost(const BufferPtr& buffer, Stream& stream, const Site& site) {
  if (buffer->on_host()) return buffer;
  ASSIGN_OR_RETURN(BufferPtr copy, site.device.AllocateHost(buffer->size(), site.account));
  RETURN_IF_ERROR(stream.Copy(buffer, copy));
  return copy;
}

// All uploads come first, so that the kernels are timed without them.
absl::Status UploadInputs(const std::vector<Plan::Step>& steps, std::vector<BufferPtr>& slots,
                          Stream& stream) {
  for (const Plan::Step& step : steps) {
    for (size_t i = 0; i < step.reads.size(); ++i) {
      BufferPtr& buffer = slots[step.reads[i]];
      if (buffer != nullptr && buffer->on_host() &&
          buffer->size() != SizeOf(step.program.inputs[i].dtype)) {
        RETURN_IF_ERROR(Upload(buffer, stream));
      }
    }
  }
  return absl::OkStatus();
}

// `slots` outlives the stream.
absl::Status RunSteps(const Plan& plan, const std::vector<Plan::Step>& steps,
                      std::vector<BufferPtr>& slots, Stream& stream, const Device& device) {
  for (const Plan::Constant& constant : plan.constants) slots[constant.slot] = constant.buffer;
  if (!device.is_host()) RETURN_IF_ERROR(UploadInputs(steps, slots, stream));
  std::vector<const Buffer*> inputs;
  for (const Plan::Step& step : steps) {
    inputs.clear();
    for (const int slot : step.reads) inputs.push_back(slots[slot].get());
    if (step.overwrites && IsSoleOwner(slots[*step.overwrites])) {
      slots[step.writes] = std::move(slots[*step.overwrites]);
    } else {
      ASSIGN_OR_RETURN(slots[step.writes], stream.Allocate(step.result_bytes()));
    }
    RETURN_IF_ERROR(stream.Map(step.program, inputs, *slots[step.writes]));
    for (const int slot : step.frees) {
      if (slots[slot] != nullptr) stream.Drop(std::move(slots[slot]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FoldConstants(Plan& plan, const Site& site) {
  if (plan.folded_steps.empty()) return absl::OkStatus();
  std::vector<BufferPtr> slots(plan.slot_bytes.size());
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(RunSteps(plan, plan.folded_steps, slots, *stream, site.device));
  for (const Plan::Step& step : plan.folded_steps) {
    ASSIGN_OR_RETURN(slots[step.writes], OnHost(slots[step.writes], *stream, site));
  }
  RETURN_IF_ERROR(stream->Finish().status());
  for (const Plan::Step& step : plan.folded_steps) {
    // The plan outlives the run that paid for these.
    BufferPtr copy = Buffer::OnHeap(step.result_bytes());
    std::copy_n(slots[step.writes]->data(), copy->size(), copy->data());
    plan.constants.push_back({step.writes, std::move(copy)});
  }
  plan.folded_steps = std::vector<Plan::Step>();
  return absl::OkStatus();
}

size_t FoldingBytes(const Plan& plan) {
  size_t bytes = 0;
  for (const Plan::Step& step : plan.folded_steps) {
    bytes += 2 * step.result_bytes();
    for (const int slot : step.reads) bytes += plan.slot_bytes[slot];
  }
  return bytes;
}

absl::StatusOr<std::vector<BufferPtr>> Bind(const Graph& graph, const Plan& plan,
                                            std::vector<Argument> arguments) {
  std::vector<BufferPtr> slots(plan.slot_bytes.size());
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

absl::StatusOr<Execution> Execute(const Plan& plan, std::vector<BufferPtr> slots,
                                  std::span<const Destination> destinations, const Site& site) {
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(RunSteps(plan, plan.steps, slots, *stream, site.device));
  const auto home = site.device.is_host() ? Buffer::Place::kHost : Buffer::Place::kDevice;
  Execution execution{std::vector<Execution::Output>(plan.outputs.size())};
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    BufferPtr& buffer = slots[plan.outputs[i].term];
    if (destinations[i].host) {
      // A large constant, which the caller may hold on to for longer than the plan is paid for.
      if (buffer->place() == Buffer::Place::kHeap && buffer->size() > kSmallConstantBytes) {
        ASSIGN_OR_RETURN(BufferPtr paid, site.device.AllocateHost(buffer->size(), site.account));
        std::copy_n(buffer->data(), buffer->size(), paid->data());
        buffer = std::move(paid);
      }
      ASSIGN_OR_RETURN(execution.outputs[i].on_host, OnHost(buffer, *stream, site));
    }
    if (destinations[i].device) {
      // An input, a scalar or a constant that no kernel has touched.
      if (buffer->place() != home && buffer->size() > 0) RETURN_IF_ERROR(Upload(buffer, *stream));
      execution.outputs[i].on_device = buffer;
    }
  }
  ASSIGN_OR_RETURN(execution.computed, stream->Finish());
  return execution;
}

}  // namespace tensord
