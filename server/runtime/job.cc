#include "server/runtime/job.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>

#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/runtime/models/calls.h"
#include "server/runtime/planning.h"
#include "server/runtime/transfer.h"

namespace tensord {
namespace {

// In operations on one element. Quick work stays on the polling thread.
constexpr double kQuickWork = 16 << 10;
constexpr double kBriefWork = 1 << 20;
constexpr size_t kBriefBytes = 4 << 20;
// Finding a plan and starting it.
constexpr double kWorkPerSegment = 1 << 10;
// Kernels that a GPU may have to compile.
constexpr size_t kBriefGpuSteps = 4;

// Returns the names that results are stored as.
absl::StatusOr<Names> CheckOptions(const Request& request, const JobOptions& options) {
  Names stored;
  std::unordered_set<std::string_view> seen;
  for (const std::string_view name : options.store_as) {
    if (name.empty()) continue;
    RETURN_IF_ERROR(InContext("store_as", CheckStorable(name)));
    if (!seen.insert(name).second) {
      return Error(Reason::kMalformed, "store_as has {} twice", Quote(name));
    }
    stored.push_back(name);
  }
  if (stored.empty() && options.release.empty()) return stored;
  RETURN_IF_ERROR(InContext("release", CheckReleasable(options.release)));
  RETURN_IF_ERROR(request.RequireSession(stored.empty() ? "release" : "store_as"));
  RETURN_IF_ERROR(request.session->PrepareToChange(stored));
  RETURN_IF_ERROR(request.session->PrepareToChange(options.release));
  RETURN_IF_ERROR(request.session->CheckRoom(stored, options.release));
  return stored;
}

absl::StatusOr<std::vector<Destination>> DestinationsOf(const Plan& plan,
                                                        const JobOptions& options) {
  if (options.kept) return std::vector(options.kept->begin(), options.kept->end());
  const Names& names = options.store_as;
  if (!names.empty() && names.size() != plan.outputs.size()) {
    return Error(Reason::kMalformed, "store_as has {} for {}", Counted(names.size(), "name"),
                 Counted(plan.outputs.size(), "result"));
  }
  std::vector<Destination> destinations(plan.outputs.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    destinations[i] = {.host = plan.outputs[i].type.bytes() <= options.inline_limit,
                       .device = true};
  }
  return destinations;
}

// PlanOptions::views_above: only results that stay on the server may be views.
size_t ViewsAbove(const JobOptions& options) {
  // A smaller one is copied, so that it does not keep a large buffer alive.
  constexpr size_t kWorthAView = 4096;
  const Names& names = options.store_as;
  if (names.empty() || std::ranges::any_of(names, &std::string_view::empty)) return SIZE_MAX;
  return std::max(options.inline_limit, kWorthAView);
}

// The buffers of a session's tensors that the plan writes over by that right.
std::vector<BufferPtr*> Overwritten(const Plan& plan, Ownership ownership, Slots& slots) {
  std::vector<BufferPtr*> buffers;
  for (const Plan::Input& input : plan.inputs) {
    if (input.is_overwritten && input.home == Home::kSession && input.ownership == ownership) {
      buffers.push_back(&slots[input.slot]);
    }
  }
  return buffers;
}

Names TakeDurable(const DurableSession& session, Names& names) {
  const auto rest = std::partition(names.begin(), names.end(),
                                   [&](auto name) { return !session.IsDurable(name); });
  Names durable(rest, names.end());
  names.erase(rest, names.end());
  return durable;
}

class Runner {
 public:
  Runner(const Request& request, const Job& job, Names stored, Operands operands)
      : request_(request),
        job_(job),
        stored_(std::move(stored)),
        is_durable_(job.options.is_durable && request.runtime.sessions.are_durable() &&
                    !std::ranges::all_of(stored_, IsTemporary)),
        released_(job.options.release),
        released_last_(is_durable_ ? TakeDurable(*request.session, released_) : Names()),
        operands_(std::move(operands)),
        context_{operands_.device(), request.stop, request.ticket},
        frame_(job.program, context_.device,
               // The disk may yet refuse the results, so they replace nothing in place.
               operands_.Donate(request.session.get(), released_, is_durable_ ? Names() : stored_)),
        results_{.device = &context_.device} {}

  Outcome<JobResults> Run() && {
    while (true) {
      const size_t views_above = frame_.is_last() ? ViewsAbove(job_.options) : SIZE_MAX;
      ASSIGN_IF_DONE(results_.plan, FindOrMakePlan(request_, job_.key, frame_, views_above,
                                                   context_, results_.planned));
      const Plan& plan = *results_.plan;
      ASSIGN_IF_DONE(Execution execution, RunSegment(plan));
      NoteTimes(plan, execution);
      if (frame_.is_last()) {
        RETURN_IF_ERROR(Deliver(plan, std::move(execution)));
        return std::move(results_);
      }
      frame_.Advance(plan, std::move(execution));
    }
  }

 private:
  Outcome<Execution> RunSegment(const Plan& plan) {
    const bool is_first = frame_.position() == 0;
    const bool is_last = frame_.is_last();
    ASSIGN_OR_RETURN(const std::vector<Destination> destinations,
                     is_last ? DestinationsOf(plan, job_.options) : frame_.Destinations());
    ASSIGN_OR_RETURN(Slots slots, frame_.BindScalars(plan));
    // Loading would refuse these too, but by then the released tensors are gone.
    if (is_first && is_last && !job_.options.release.empty()) {
      RETURN_IF_ERROR(operands_.CheckContents(job_.caller));
    }
    RETURN_UNLESS_DONE(InContext(job_.program.first().name, Admit(plan, destinations)));

    if (is_first) RETURN_IF_ERROR(operands_.Load(job_.caller, context_, frame_));
    // Until now the job might have had to wait, and to begin again.
    if (is_last) job_.caller.Drop();
    frame_.BindTensors(plan, slots);
    for (BufferPtr* released : Overwritten(plan, Ownership::kDonated, slots)) {
      if (!HasOwners(*released, 1)) RETURN_IF_ERROR(Unshare(*released, context_));
    }
    return Execute(
        frame_.graph(), plan, std::move(slots), destinations, context_,
        [&](Slots& at_commit) { return Commit(plan, destinations, at_commit); },
        job_.options.profiles);
  }

  void NoteTimes(const Plan& plan, const Execution& execution) {
    results_.computed += execution.computed;
    std::chrono::nanoseconds start{};
    for (size_t i = 0; i < execution.step_ends.size(); ++i) {
      const Plan::Step& step = plan.steps[i];
      const std::chrono::nanoseconds end = execution.step_ends[i];
      TimedStep timed{step.executable->kernel().traits().name, {}, end - std::exchange(start, end)};
      for (const int node : step.nodes) timed.nodes.push_back(&frame_.graph().nodes[node]);
      results_.steps.push_back(std::move(timed));
    }
  }

  // Reserves a worker and all the segment's memory. For the last, it also releases.
  Outcome<> Admit(const Plan& plan, std::span<const Destination> destinations) {
    const Device& device = context_.device;
    // An earlier segment gives the host at most an extent for each output.
    Caller::ReplyCost reply{destinations.size() * sizeof(int64_t), 0};
    if (frame_.is_last()) {
      ASSIGN_OR_RETURN(reply, job_.caller.CostOfReply(plan.outputs, destinations));
    }
    const bool loads = frame_.position() == 0;
    BytesByMemory memory = loads ? operands_.MemoryToLoad() : BytesByMemory();
    memory.Add(device.memory(), plan.peak_bytes).Add(device.memory(), frame_.bytes_on_gpu());
    memory.Add(kHostMemory, reply.scratch_bytes).Add(kHostMemory, frame_.bytes_on_host());
    if (!device.is_host()) memory.Add(kHostMemory, reply.bytes + plan.status_bytes());

    work_ += plan.work + (loads ? 0 : kWorkPerSegment);
    steps_ += plan.steps.size();
    const Lane lane = LaneFor(std::max(reply.bytes, loads ? operands_.BytesToLoad() : 0));
    const auto reserve = [&](const BytesByMemory& freed) {
      return request_.ticket->Reserve(lane, memory.Beyond(reserved_), freed);
    };
    const bool releases = frame_.is_last() && !released_.empty();
    RETURN_UNLESS_DONE(releases ? request_.session->ReleaseIf(released_, reserve) : reserve({}));
    reserved_.RaiseTo(memory);
    if (lane == Lane::kLong) request_.runtime.TrimIfTight(memory[kHostMemory]);
    return absl::OkStatus();
  }

  Lane LaneFor(size_t copied_bytes) const {
    const bool uses_a_gpu = operands_.use_a_gpu();
    if (is_durable_ || work_ > kBriefWork || copied_bytes > kBriefBytes ||
        (uses_a_gpu && steps_ > kBriefGpuSteps)) {
      return Lane::kLong;
    }
    return work_ > kQuickWork || copied_bytes > kQuickBytes || uses_a_gpu ? Lane::kBrief
                                                                          : Lane::kPoller;
  }

  // Afterwards storing must not be refused, so it is asked now what it would ask.
  absl::Status Commit(const Plan& plan, std::span<const Destination> destinations, Slots& slots) {
    RETURN_IF_ERROR(request_.session->CheckRoom(stored_));
    for (size_t i = 0; i < destinations.size(); ++i) {
      if (!destinations[i].device) continue;
      RETURN_IF_ERROR(
          request_.session->CheckMayKeep(*slots[plan.outputs[i].slot], context_.device));
    }
    const std::vector<BufferPtr*> replaced = Overwritten(plan, Ownership::kReplaced, slots);
    Session::WriteLock& lock = write_lock_.emplace(*request_.session, stored_, replaced);
    for (BufferPtr* buffer : replaced) {
      if (lock.Holds(*buffer)) continue;
      still_read_.push_back(*buffer);
      RETURN_IF_ERROR(Unshare(*buffer, context_));
    }
    lock.BeginWriting();
    return absl::OkStatus();
  }

  absl::Status Deliver(const Plan& plan, Execution execution) {
    std::vector<Session::Entry> entries;
    results_.returned.reserve(plan.outputs.size());
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      auto& [on_host, on_device] = execution.outputs[i];
      results_.returned.push_back(std::move(on_host));
      if (on_device == nullptr) continue;
      const bool is_kept = job_.options.kept.has_value();
      if (!is_kept && on_device->owner() == Buffer::Owner::kModel) {
        RETURN_IF_ERROR(Unshare(on_device, context_));
      }
      Resident tensor{plan.outputs[i].type, std::move(on_device), &context_.device,
                      plan.outputs[i].view};
      if (is_kept) {
        results_.kept.push_back(std::move(tensor));
      } else {
        entries.emplace_back(job_.options.store_as[i], std::move(tensor));
      }
    }
    if (is_durable_) {
      return request_.session->StoreDurably(std::move(entries), released_last_,
                                            {request_.client.id, job_.options.sequence},
                                            request_.stop, request_.ticket);
    }
    if (write_lock_) return write_lock_->Store(std::move(entries));
    if (entries.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckNotStopped(request_.stop));
    return request_.session->Store(std::move(entries));
  }

  const Request& request_;
  const Job& job_;
  Names stored_;
  bool is_durable_;
  // At the admission, and with the results. A durable tensor goes only once those are on disk.
  Names released_;
  Names released_last_;
  Operands operands_;
  RunContext context_;
  Frame frame_;
  JobResults results_;
  // Over the segments so far.
  BytesByMemory reserved_;
  double work_ = 0;
  size_t steps_ = 0;
  std::optional<Session::WriteLock> write_lock_;
  // By kernels that were queued before the commit.
  std::vector<BufferPtr> still_read_;
};

}  // namespace

Outcome<JobResults> RunJob(const Request& request, const Job& job) {
  ASSIGN_OR_RETURN(Names stored, CheckOptions(request, job.options));
  if (job.program.calls_models) return RunWithCalls(request, job);
  ASSIGN_IF_DONE(Operands operands,
                 Operands::Take(request, job.program, job.operands, job.options.device));
  return Runner(request, job, std::move(stored), std::move(operands)).Run();
}

}  // namespace tensord
