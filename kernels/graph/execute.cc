#include "kernels/graph/execute.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include <absl/container/inlined_vector.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

using Steps = std::span<const Plan::Step>;

// A device keeps only so many kernels loaded, and a plan may have any number of steps.
constexpr size_t kStepsLoadedAtOnce = 256;

class Executor {
 public:
  Executor(const Graph& graph, const Plan& plan, Slots slots, const RunContext& context)
      : graph_(graph),
        plan_(plan),
        context_(context),
        on_host_(context.device.is_host()),
        slots_(std::move(slots)) {}

  // Returns a buffer on the host for each folded step's result.
  absl::StatusOr<std::vector<BufferPtr>> Fold() {
    RETURN_IF_ERROR(Begin(plan_.folded_steps));
    RETURN_IF_ERROR(LoadAndRun(plan_.folded_steps));
    std::vector<BufferPtr> results;
    for (const Plan::Step& step : plan_.folded_steps) {
      const BufferPtr& result = slots_[step.writes[0]];
      ASSIGN_OR_RETURN(results.emplace_back(), RoomOnHost(result));
      if (!on_host_) RETURN_IF_ERROR(stream_->Copy(result, results.back()));
    }
    RETURN_IF_ERROR(stream_->Finish().status());
    return results;
  }

  absl::StatusOr<Execution> Execute(std::span<const Destination> destinations, const Commit& commit,
                                    bool profiles) {
    profiles_ = profiles;
    const Steps stoppable = Steps(plan_.steps).first(plan_.commit.value_or(plan_.steps.size()));
    const Steps committed = Steps(plan_.steps).subspan(stoppable.size());
    RETURN_IF_ERROR(Begin(plan_.steps));
    RETURN_IF_ERROR(ClearStatuses());
    RETURN_IF_ERROR(LoadAndRun(stoppable));
    RETURN_IF_ERROR(FetchStatuses());
    if (!committed.empty()) RETURN_IF_ERROR(Allocate(committed[0]));
    ASSIGN_OR_RETURN(Execution execution, MakeRoomForOutputs(destinations));

    if (!committed.empty()) {
      RETURN_IF_ERROR(Load(committed));
      // Only a status can still tell of a failure.
      if (!plan_.statuses.empty()) RETURN_IF_ERROR(Finish().status());
      RETURN_IF_ERROR(CheckNotStopped(context_.stop));
      RETURN_IF_ERROR(commit(slots_));
      stream_->Commit();
      for (const Plan::Step& step : committed) RETURN_IF_ERROR(Run(step));
    }

    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const BufferPtr& result = slots_[plan_.outputs[i].slot];
      auto& [on_host, on_device] = execution.outputs[i];
      if (destinations[i].device && on_device == nullptr) on_device = result;
      if (!destinations[i].host) continue;
      if (result->on_host()) {
        on_host = result;
      } else {
        RETURN_IF_ERROR(stream_->Copy(result, on_host));
      }
    }
    ASSIGN_OR_RETURN(execution.computed, Finish());
    execution.step_ends = std::move(step_ends_);
    return execution;
  }

 private:
  // All uploads come first, so that the kernels are timed without them.
  absl::Status Begin(Steps steps) {
    ASSIGN_OR_RETURN(stream_, context_.device.OpenStream(context_.stop, context_.account));
    for (const Plan::Constant& constant : plan_.constants)
      slots_[constant.slot] = constant.In(graph_);
    if (on_host_) return absl::OkStatus();
    for (const Plan::Step& step : steps) {
      for (const auto* slots : {&step.reads, &step.writes}) {
        for (const SlotId slot : *slots) {
          BufferPtr& buffer = slots_[slot];
          if (buffer == nullptr || !buffer->on_host() || plan_.slots[slot].stays_on_host) continue;
          ASSIGN_OR_RETURN(buffer, Upload(buffer));
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<BufferPtr> Upload(const BufferPtr& buffer) {
    ASSIGN_OR_RETURN(BufferPtr copy, stream_->Allocate(buffer->size()));
    RETURN_IF_ERROR(stream_->Copy(buffer, copy));
    return copy;
  }

  // The buffer itself, if it is on the host.
  absl::StatusOr<BufferPtr> RoomOnHost(const BufferPtr& buffer) {
    if (buffer->on_host()) return buffer;
    return context_.device.AllocateHost(buffer->size(), context_.account);
  }

  absl::Status Load(Steps steps) {
    absl::InlinedVector<const Executable*, 8> executables;
    for (const Plan::Step& step : steps) executables.push_back(step.executable.get());
    return stream_->Load({executables.data(), executables.size()});
  }

  absl::Status LoadAndRun(Steps steps) {
    while (!steps.empty()) {
      const Steps loaded = steps.first(std::min(kStepsLoadedAtOnce, steps.size()));
      RETURN_IF_ERROR(Load(loaded));
      for (const Plan::Step& step : loaded) {
        RETURN_IF_ERROR(Allocate(step));
        RETURN_IF_ERROR(Run(step));
      }
      steps = steps.subspan(loaded.size());
    }
    return absl::OkStatus();
  }

  absl::Status Allocate(const Plan::Step& step) {
    for (const SlotId slot : step.allocates) {
      ASSIGN_OR_RETURN(slots_[slot], stream_->Allocate(plan_.slots[slot].bytes));
    }
    return absl::OkStatus();
  }

  absl::Status Run(const Plan::Step& step) {
    inputs_.resize(step.reads.size());
    outputs_.resize(step.writes.size());
    buffers_.resize(step.reads.size());
    for (size_t i = 0; i < step.reads.size(); ++i) {
      buffers_[i] = slots_[step.reads[i]].get();
      inputs_[i] = buffers_[i]->data();
    }
    for (size_t i = 0; i < step.writes.size(); ++i) {
      slots_[step.writes[i]]->NoteChange();
      outputs_[i] = slots_[step.writes[i]]->data();
    }
    Addresses addresses{.inputs = {inputs_.data(), inputs_.size()},
                        .outputs = {outputs_.data(), outputs_.size()},
                        .buffers = {buffers_.data(), buffers_.size()}};
    if (step.workspace) addresses.workspace = slots_[*step.workspace]->data();
    if (step.status)
      addresses.status = reinterpret_cast<uint64_t*>(statuses_->data()) + *step.status;
    RETURN_IF_ERROR(stream_->Run(*step.executable, addresses));
    if (profiles_) {
      ASSIGN_OR_RETURN(step_ends_.emplace_back(), stream_->Finish());
    }
    // Here it costs no wait to look at once.
    if (step.status && on_host_) RETURN_IF_ERROR(Diagnose(*step.status));
    for (const SlotId slot : step.frees) stream_->Drop(std::move(slots_[slot]));
    return absl::OkStatus();
  }

  absl::Status ClearStatuses() {
    if (plan_.statuses.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(statuses_on_host_,
                     context_.device.AllocateHost(plan_.status_bytes(), context_.account));
    std::memset(statuses_on_host_->data(), 0, plan_.status_bytes());
    ASSIGN_OR_RETURN(statuses_, on_host_ ? statuses_on_host_ : Upload(statuses_on_host_));
    return absl::OkStatus();
  }

  absl::Status FetchStatuses() {
    if (statuses_ == statuses_on_host_) return absl::OkStatus();
    return stream_->Copy(statuses_, statuses_on_host_);
  }

  absl::Status Diagnose(size_t index) const {
    const uint64_t status = reinterpret_cast<const uint64_t*>(statuses_on_host_->data())[index];
    if (status == 0) return absl::OkStatus();
    const auto& [diagnosis, node] = plan_.statuses[index];
    return InContext(graph_.nodes[node].Describe(), diagnosis(status));
  }

  // Waits for the device, and fails as the first kernel that has. The statuses have been fetched.
  absl::StatusOr<std::chrono::nanoseconds> Finish() {
    ASSIGN_OR_RETURN(const std::chrono::nanoseconds computed, stream_->Finish());
    for (size_t i = 0; i < plan_.statuses.size(); ++i) RETURN_IF_ERROR(Diagnose(i));
    return computed;
  }

  // All that delivering the outputs allocates. Each has its buffer by now, if not yet its elements.
  absl::StatusOr<Execution> MakeRoomForOutputs(std::span<const Destination> destinations) {
    const auto home = on_host_ ? Buffer::Place::kHost : Buffer::Place::kDevice;
    Execution execution{std::vector<Execution::Output>(plan_.outputs.size())};
    std::map<SlotId, BufferPtr> uploads;
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const SlotId slot = plan_.outputs[i].slot;
      BufferPtr& buffer = slots_[slot];
      if (destinations[i].host && !buffer->on_host()) {
        ASSIGN_OR_RETURN(execution.outputs[i].on_host, RoomOnHost(buffer));
      }
      // A large constant, which the caller may hold on to for longer than the plan is paid for.
      if (destinations[i].host && buffer->place() == Buffer::Place::kHeap &&
          buffer->size() > kSmallConstantBytes) {
        ASSIGN_OR_RETURN(BufferPtr paid,
                         context_.device.AllocateHost(buffer->size(), context_.account));
        std::copy_n(buffer->data(), buffer->size(), paid->data());
        buffer = std::move(paid);
      }
      // An input, a scalar or a constant that no kernel has touched.
      if (destinations[i].device && buffer->place() != home && buffer->size() > 0) {
        if (!uploads.contains(slot)) {
          ASSIGN_OR_RETURN(uploads[slot], Upload(buffer));
        }
        execution.outputs[i].on_device = uploads[slot];
      }
    }
    return execution;
  }

  const Graph& graph_;
  const Plan& plan_;
  const RunContext& context_;
  bool on_host_;
  Slots slots_;
  // A word for each step that can fail. On the CPU they are one buffer.
  BufferPtr statuses_;
  BufferPtr statuses_on_host_;
  absl::InlinedVector<const std::byte*, 8> inputs_;
  absl::InlinedVector<Buffer*, 8> buffers_;
  absl::InlinedVector<std::byte*, 2> outputs_;
  bool profiles_ = false;
  std::vector<std::chrono::nanoseconds> step_ends_;
  // Last, so that it waits for its work before the buffers go.
  std::unique_ptr<Stream> stream_;
};

}  // namespace

absl::Status FoldConstants(const Graph& graph, Plan& plan, const RunContext& context) {
  if (plan.folded_steps.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<BufferPtr> results,
                   Executor(graph, plan, Slots(plan.slots.size()), context).Fold());
  for (size_t i = 0; i < results.size(); ++i) {
    // The plan outlives the run that paid for these.
    BufferPtr copy = Buffer::OnHeap(results[i]->size());
    std::copy_n(results[i]->data(), copy->size(), copy->data());
    plan.constants.push_back({plan.folded_steps[i].writes[0], std::move(copy)});
  }
  plan.folded_steps = std::vector<Plan::Step>();
  return absl::OkStatus();
}

size_t FoldingBytes(const Plan& plan) {
  size_t bytes = 0;
  for (const Plan::Step& step : plan.folded_steps) {
    bytes += 2 * plan.slots[step.writes[0]].bytes;
    for (const SlotId slot : step.reads) bytes += plan.slots[slot].bytes;
  }
  return bytes;
}

absl::StatusOr<Execution> Execute(const Graph& graph, const Plan& plan, Slots slots,
                                  std::span<const Destination> destinations,
                                  const RunContext& context, const Commit& commit, bool profiles) {
  return Executor(graph, plan, std::move(slots), context).Execute(destinations, commit, profiles);
}

}  // namespace tensord
