#include "kernels/graph/execute.h"

#include <algorithm>
#include <list>
#include <utility>

#include <absl/container/inlined_vector.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// A device keeps only so many kernels loaded, and a plan may have any number of steps.
constexpr size_t kStepsPreparedAtOnce = 256;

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
absl::Status UploadInputs(const Plan& plan, const std::vector<Plan::Step>& steps,
                          std::vector<BufferPtr>& slots, Stream& stream) {
  for (const Plan::Step& step : steps) {
    for (const int slot : step.reads) {
      BufferPtr& buffer = slots[slot];
      if (buffer != nullptr && buffer->on_host() && plan.slots[slot].count > 1) {
        RETURN_IF_ERROR(Upload(buffer, stream));
      }
    }
  }
  return absl::OkStatus();
}

// Fills a step's result with its base, if it cannot take that over.
Kernel CopyingTheBase(const Plan& plan, const Plan::Step& step) {
  const auto [dtype, count] = plan.slots[step.writes];
  return Kernel::Copying(dtype, Layout::RowMajor({count}));
}

// Ahead of the steps, so that their kernels compile side by side and before the clock starts.
absl::Status Prepare(const Plan& plan, std::span<const Plan::Step> steps,
                     const std::vector<BufferPtr>& slots, Stream& stream) {
  std::list<Kernel> copies;
  std::vector<Stream::Upcoming> kernels;
  for (const Plan::Step& step : steps) {
    if (step.check) continue;
    std::vector<const Buffer*> inputs;
    inputs.reserve(step.reads.size());
    for (const int slot : step.reads) inputs.push_back(slots[slot].get());
    if (step.has_base) {
      kernels.push_back({&copies.emplace_back(CopyingTheBase(plan, step)), {inputs.back()}});
    }
    kernels.push_back({&step.kernel, std::move(inputs)});
  }
  return stream.Prepare(kernels);
}

// On the host, so that no kernel ever meets a bad index.
absl::Status Check(const Requirement& requirement, DType dtype, const BufferPtr& integer,
                   Stream& stream, const Site& site) {
  ASSIGN_OR_RETURN(const BufferPtr on_host, OnHost(integer, stream, site));
  if (on_host != integer) RETURN_IF_ERROR(stream.Finish().status());
  return requirement.Check(dtype, on_host->data());
}

absl::Status Compute(const Plan& plan, const Plan::Step& step, std::vector<BufferPtr>& slots,
                     Stream& stream, const Site& site) {
  absl::InlinedVector<const Buffer*, 4> inputs;
  for (const int slot : step.reads) inputs.push_back(slots[slot].get());
  BufferPtr& result = slots[step.writes];
  if (step.overwrites && IsSoleOwner(slots[*step.overwrites])) {
    result = std::move(slots[*step.overwrites]);
  } else if (step.overwrites && site.claim && step.writes == plan.outputs[0].term &&
             site.claim(slots[*step.overwrites])) {
    RETURN_IF_ERROR(CheckNotStopped(site.stop));
    stream.Commit();
    result = std::move(slots[*step.overwrites]);
  } else {
    ASSIGN_OR_RETURN(result, stream.Allocate(plan.BytesOf(step.writes)));
    if (step.has_base) {
      RETURN_IF_ERROR(stream.Run(CopyingTheBase(plan, step), {&inputs.back(), 1}, *result));
    }
  }
  return stream.Run(step.kernel, inputs, *result);
}

// `slots` outlives the stream.
absl::Status RunSteps(const Graph& graph, const Plan& plan, const std::vector<Plan::Step>& steps,
                      std::vector<BufferPtr>& slots, Stream& stream, const Site& site) {
  for (const Plan::Constant& constant : plan.constants) slots[constant.slot] = constant.In(graph);
  if (!site.device.is_host()) RETURN_IF_ERROR(UploadInputs(plan, steps, slots, stream));
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!site.device.is_host() && i % kStepsPreparedAtOnce == 0) {
      const size_t count = std::min(kStepsPreparedAtOnce, steps.size() - i);
      RETURN_IF_ERROR(Prepare(plan, {&steps[i], count}, slots, stream));
    }
    const Plan::Step& step = steps[i];
    if (step.check) {
      const int slot = step.reads[0];
      const absl::Status status =
          Check(*step.check, plan.slots[slot].dtype, slots[slot], stream, site);
      if (absl::IsInvalidArgument(status)) return InContext(graph.Describe(step.nodes[0]), status);
      RETURN_IF_ERROR(status);
    } else {
      RETURN_IF_ERROR(Compute(plan, step, slots, stream, site));
    }
    for (const int slot : step.frees) {
      if (slots[slot] != nullptr) stream.Drop(std::move(slots[slot]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FoldConstants(const Graph& graph, Plan& plan, const Site& site) {
  if (plan.folded_steps.empty()) return absl::OkStatus();
  std::vector<BufferPtr> slots(plan.slots.size());
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(RunSteps(graph, plan, plan.folded_steps, slots, *stream, site));
  for (const Plan::Step& step : plan.folded_steps) {
    ASSIGN_OR_RETURN(slots[step.writes], OnHost(slots[step.writes], *stream, site));
  }
  RETURN_IF_ERROR(stream->Finish().status());
  for (const Plan::Step& step : plan.folded_steps) {
    // The plan outlives the run that paid for these.
    BufferPtr copy = Buffer::OnHeap(plan.BytesOf(step.writes));
    std::copy_n(slots[step.writes]->data(), copy->size(), copy->data());
    plan.constants.push_back({step.writes, std::move(copy)});
  }
  plan.folded_steps = std::vector<Plan::Step>();
  return absl::OkStatus();
}

size_t FoldingBytes(const Plan& plan) {
  size_t bytes = 0;
  for (const Plan::Step& step : plan.folded_steps) {
    bytes += 2 * plan.BytesOf(step.writes);
    for (const int slot : step.reads) bytes += plan.BytesOf(slot);
  }
  return bytes;
}

absl::StatusOr<BufferPtr> Convert(const Scalar& scalar, const Graph& graph,
                                  const Plan::Input& input) {
  const absl::StatusOr<Tensor> converted = scalar.ToTensor(input.dtype);
  // Only a node can ask for a dtype other than the default, which always fits.
  if (!converted.ok()) return InContext(graph.Describe(input.node), converted.status());
  return converted->buffer();
}

absl::StatusOr<std::vector<BufferPtr>> Bind(const Graph& graph, const Plan& plan,
                                            std::vector<Argument> arguments) {
  std::vector<BufferPtr> slots(plan.slots.size());
  for (const Plan::Input& input : plan.inputs) {
    Argument& argument = arguments[input.index];
    if (auto* buffer = std::get_if<BufferPtr>(&argument)) {
      slots[input.slot] = std::move(*buffer);
      continue;
    }
    ASSIGN_OR_RETURN(slots[input.slot], Convert(std::get<Scalar>(argument), graph, input));
  }
  return slots;
}

absl::StatusOr<Execution> Execute(const Graph& graph, const Plan& plan,
                                  std::vector<BufferPtr> slots,
                                  std::span<const Destination> destinations, const Site& site) {
  ASSIGN_OR_RETURN(const auto stream, site.device.OpenStream(site.stop, site.account));
  RETURN_IF_ERROR(RunSteps(graph, plan, plan.steps, slots, *stream, site));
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
