// The handlers that plan and run ops and graphs.
#include <array>
#include <utility>

#include "kernels/core/errors.h"
#include "kernels/graph/execute.h"
#include "proto/codec.h"
#include "proto/stack_arena.h"
#include "server/handlers/describe.h"
#include "server/handlers/graph_codec.h"
#include "server/handlers/handlers.h"
#include "server/handlers/operands.h"
#include "server/handlers/results.h"

namespace tensord {
namespace {

// In operations on one element. Quick work stays on the polling thread.
constexpr double kQuickWork = 16 << 10;
constexpr double kBriefWork = 1 << 20;
constexpr double kBriefBytes = 4 << 20;

// Kernels that a GPU may have to compile.
constexpr size_t kBriefGpuSteps = 4;

// An eager op's stand-in for a graph id. Attributes have been checked, so their names are ours.
std::string KeyOf(const Graph::Node& node) {
  std::string key(node.op->name);
  for (const auto& [name, value] : node.attributes) {
    const std::string bytes = Encode(value).SerializeAsString();
    key += fmt::format(" {} {} {}", name, bytes.size(), bytes);
  }
  return key;
}

std::string PlanKey(std::string key, const Device& device, std::span<const InputType> types,
                    const PlanOptions& options) {
  const auto append = [&](std::span<const int64_t> numbers) {
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  };
  key += {'\0', static_cast<char>(device.memory())};
  append(std::array{static_cast<int64_t>(options.views_above), options.measured.value_or(-1)});
  for (const InputType& type : types) {
    const int flags =
        type.weak | type.absent << 1 | type.resident << 2 | type.view.has_value() << 3;
    key += {static_cast<char>(type.tensor.dtype), static_cast<char>(flags),
            static_cast<char>(type.held_by), static_cast<char>(type.tensor.shape.size())};
    append(type.tensor.shape);
    if (!type.view) continue;
    append(type.view->layout.strides);
    append(std::array{type.view->layout.offset, type.view->buffer_count});
  }
  return key;
}

void Store(std::chrono::nanoseconds duration, google::protobuf::Duration& out) {
  out.set_seconds(duration.count() / std::nano::den);
  out.set_nanos(static_cast<int32_t>(duration.count() % std::nano::den));
}

Outcome<Operands> CheckOperands(const Call& call, const Graph& graph, const WireOperands& wire,
                                const Payloads* payloads) {
  if (const size_t bytes = kPlanningBytesPerValue * graph.inputs.size(); bytes > kQuickBytes) {
    RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kBrief, bytes));
  }
  return Operands::Check(call, graph, wire, payloads);
}

Outcome<Plan> MakePlan(const Call& call, const Graph& graph, const Operands& operands,
                       PlanOptions options) {
  size_t reserved = 0;
  const auto make_room = [&](size_t bytes) -> Outcome<> {
    if (bytes <= reserved) return CheckNotStopped(call.stop);
    RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kBrief, bytes - std::exchange(reserved, bytes)));
    return CheckNotStopped(call.stop);
  };
  const size_t values = graph.is_eager() ? 0 : graph.nodes.size() + graph.outputs.size();
  RETURN_UNLESS_DONE(make_room(kPlanningBytesPerValue * values));
  WaitRelay relay;
  options.on_growth = [&](size_t bytes) { return relay.ToStatus(make_room(bytes)); };
  return relay.ToOutcome(MakePlan(graph, operands.types(), options));
}

Lane LaneFor(const Plan& plan, const Operands& operands, const Device& device,
             double reply_size = 0) {
  const double copied_bytes =
      std::max(reply_size, static_cast<double>(operands.BytesToLoad(device)));
  const bool uses_a_gpu = !device.is_host() || operands.any_on_a_gpu();
  if (plan.work > kBriefWork || copied_bytes > kBriefBytes ||
      (uses_a_gpu && plan.steps.size() > kBriefGpuSteps)) {
    return Lane::kLong;
  }
  return plan.work > kQuickWork || copied_bytes > kQuickBytes || uses_a_gpu ? Lane::kBrief
                                                                            : Lane::kPoller;
}

// One try at an ExecuteRequest or a RunRequest.
class Job {
 public:
  Job(Call& call, Payloads payloads, const WireOperands& operands, const v1::Options& options)
      : call_(call), payloads_(std::move(payloads)), wire_(operands), options_(options) {}

  template <class Message>
  static Outcome<> Try(Call& call, Message& request, Payloads payloads) {
    return Job(call, std::move(payloads), request.inputs(), request.options()).Start(request);
  }

 private:
  Outcome<> Start(const v1::ExecuteRequest& request) {
    ASSIGN_OR_RETURN(const Op* op, FindOp(request.op()));
    absl::StatusOr<Attributes> attributes = Decode(request.attributes());
    if (!attributes.ok()) return InContext(op->name, attributes.status());
    ASSIGN_OR_RETURN(const Graph graph,
                     Graph::OfOneOp(*op, request.inputs_size(), *std::move(attributes)));
    const std::string* target = graph.nodes[0].target_device();
    return Compute(graph, target != nullptr ? *target : options_.device());
  }

  Outcome<> Start(v1::RunRequest& request) {
    if (request.program_case() == v1::RunRequest::PROGRAM_NOT_SET) {
      return Error(Reason::kMalformed, "the request has neither a graph nor a graph_id");
    }
    // Its hash takes about as long, and as much memory, as decoding it.
    RETURN_UNLESS_DONE(
        call_.ReserveScratch(Lane::kPoller, DecodedBytes(request.graph(), payloads_)));
    graph_id_ =
        request.has_graph() ? GraphId(*request.mutable_graph(), payloads_) : request.graph_id();
    TenantCache<Graph>& graphs = call_.runtime.caches.graphs;
    std::shared_ptr<const Graph> graph = graphs.Find(call_.tenant, graph_id_);
    if (graph == nullptr && !request.has_graph()) {
      return Error(Reason::kGraphNotFound, "no graph has the id {} here; send the graph itself",
                   Quote(graph_id_));
    }
    if (graph == nullptr) {
      RETURN_UNLESS_DONE(call_.ticket->Reserve(Lane::kBrief));
      RETURN_IF_ERROR(CheckNotStopped(call_.stop));
      ASSIGN_OR_RETURN(Graph decoded, DecodeGraph(request.graph(), payloads_));
      graph = graphs.Insert(call_.tenant, graph_id_, std::move(decoded));
    }
    return Compute(*graph, options_.device());
  }

  Outcome<std::shared_ptr<const Plan>> PlanFor(const Graph& graph, const Operands& operands,
                                               const Site& site,
                                               std::optional<int64_t> measured = {}) {
    TenantCache<Plan>& plans = call_.runtime.caches.plans;
    const PlanOptions options{site.device.sorted_at_once(), ViewsAbove(options_), measured};
    const std::string key = PlanKey(graph.is_eager() ? KeyOf(graph.nodes[0]) : graph_id_,
                                    site.device, operands.types(), options);
    if (std::shared_ptr<const Plan> cached = plans.Find(call_.tenant, key)) return cached;

    const Clock::time_point start = Clock::now();
    ASSIGN_IF_DONE(Plan plan, MakePlan(call_, graph, operands, options));
    if (const size_t bytes = FoldingBytes(plan); bytes > 0) {
      RETURN_UNLESS_DONE(call_.ticket->Reserve(
          Lane::kBrief, BytesByMemory(kHostMemory, bytes).Add(site.device.memory(), bytes)));
      RETURN_IF_ERROR(FoldConstants(graph, plan, site));
    }
    planned_ += Clock::now() - start;
    return plans.Insert(call_.tenant, key, std::move(plan));
  }

  // For an op whose results' shape depends on its data: runs the plan that finds it, which has no
  // effects, and returns the plan for the rest.
  Outcome<std::shared_ptr<const Plan>> Measure(const Graph& graph, const Plan& plan,
                                               Operands& operands, const Site& site) {
    measuring_ = operands.MemoryFor(plan, site.device, {}).Add(kHostMemory, sizeof(int64_t));
    RETURN_UNLESS_DONE(call_.ticket->Reserve(LaneFor(plan, operands, site.device), measuring_));
    ASSIGN_OR_RETURN(std::vector<Argument> arguments, Operands(operands).Load(site));
    ASSIGN_OR_RETURN(std::vector<BufferPtr> slots, Bind(graph, plan, std::move(arguments)));
    std::vector<Destination> destinations(plan.outputs.size(), {.host = false, .device = true});
    destinations[0] = {};
    ASSIGN_OR_RETURN(Execution run, Execute(graph, plan, std::move(slots), destinations, site));
    computed_ = run.computed;
    for (size_t i = 1; i < plan.outputs.size(); ++i) {
      operands.AddComputed(plan.outputs[i].type, std::move(run.outputs[i].on_device));
    }
    const Tensor count(plan.outputs[0].type, run.outputs[0].on_host);
    return PlanFor(graph, operands, site, count.values<int64_t>()[0]);
  }

  // The name of the operand that an eager update is stored over, or null.
  const std::string* UpdatedInPlace(const Graph& graph) const {
    const bool over_itself = graph.is_eager() && graph.nodes[0].op->updates &&
                             options_.store_as_size() == 1 && wire_[0].has_name() &&
                             options_.store_as(0) == wire_[0].name();
    return over_itself ? &wire_[0].name() : nullptr;
  }

  // Reserves a worker and all the memory of the run. From its success on, the request has effects.
  Outcome<> Admit(const Plan& plan, const Operands& operands, const Results& results,
                  const Device& device, const std::string* updated) {
    const size_t limit = call_.runtime.settings.max_message_size;
    if (results.reply_size() > static_cast<double>(limit)) {
      return Error(
          Reason::kLimit,
          "a reply with {}{} would have up to {:.0f} bytes, and max-message-size is {}; keep a "
          "larger result in a session with store_as and no inline_limit, and fetch it with "
          "Download",
          ToString(plan.outputs[0].type), plan.outputs.size() > 1 ? " and the other outputs" : "",
          results.reply_size(), limit);
    }
    const Lane lane = LaneFor(plan, operands, device, results.reply_size());
    const Names released(options_.release().begin(), options_.release().end());
    Names dying = released;
    if (updated != nullptr) dying.push_back(*updated);
    const BytesByMemory memory =
        operands.MemoryFor(plan, device, dying).Add(kHostMemory, results.HostBytes(device));
    const auto reserve = [&](const BytesByMemory& freed) {
      return call_.ticket->Reserve(lane, memory.Beyond(measuring_), freed);
    };
    RETURN_UNLESS_DONE(released.empty() ? reserve({})
                                        : call_.session->ReleaseIf(released, reserve));
    if (lane == Lane::kLong) call_.runtime.TrimIfTight(memory[kHostMemory]);
    return absl::OkStatus();
  }

  Outcome<> Compute(const Graph& graph, std::string_view device_name) {
    RETURN_IF_ERROR(CheckOptions(call_, options_));
    ASSIGN_IF_DONE(Operands operands, CheckOperands(call_, graph, wire_, &payloads_));
    ASSIGN_OR_RETURN(Device* const device,
                     operands.ChooseDevice(device_name, call_.runtime.devices));
    Site site{*device, call_.stop, call_.ticket};
    ASSIGN_IF_DONE(std::shared_ptr<const Plan> plan, PlanFor(graph, operands, site));
    if (plan->measures) {
      ASSIGN_IF_DONE(plan, Measure(graph, *plan, operands, site));
    }
    RETURN_IF_ERROR(CheckResultCount(options_, plan->outputs.size()));
    // Loading would refuse these too, but by then the released tensors are gone.
    if (!options_.release().empty()) RETURN_IF_ERROR(operands.CheckNumbers(*plan));
    const Results results(*plan, options_);
    const std::string* const updated = UpdatedInPlace(graph);
    std::shared_ptr<void> claim;
    if (updated != nullptr) {
      site.claim = [&](const BufferPtr& buffer) {
        claim = call_.session->Claim(*updated, buffer);
        return claim != nullptr;
      };
    }
    if (const Outcome<> admitted = Admit(*plan, operands, results, *device, updated);
        !admitted.done()) {
      return graph.is_eager() && admitted.failed() ? InContext(graph.Describe(0), admitted)
                                                   : admitted;
    }

    ASSIGN_OR_RETURN(std::vector<Argument> arguments, std::move(operands).Load(site));
    if (call_.request_bytes.Length() > kQuickBytes) {
      payloads_ = {};
      call_.request_bytes.Clear();
      call_.ticket->DropRequest();
    }
    ASSIGN_OR_RETURN(std::vector<BufferPtr> slots, Bind(graph, *plan, std::move(arguments)));
    ASSIGN_OR_RETURN(const Execution execution,
                     Execute(graph, *plan, std::move(slots), results.destinations(), site));
    RETURN_IF_ERROR(results.Deliver(execution, *device, call_, /*committed=*/claim != nullptr));
    AppendStats(*device, computed_ + execution.computed);
    return absl::OkStatus();
  }

  void AppendStats(const Device& device, std::chrono::nanoseconds computed) {
    StackArena arena;
    auto& rest = arena.Make<v1::RunResponse>();  // Without an id, an ExecuteResponse too.
    if (!graph_id_.empty()) rest.set_graph_id(graph_id_);
    v1::RunStats& stats = *rest.mutable_stats();
    stats.set_device(device.name());
    if (call_.queued.count() > 0) Store(call_.queued, *stats.mutable_queued());
    if (planned_.count() > 0) Store(planned_, *stats.mutable_planned());
    Store(computed, *stats.mutable_computed());
    call_.reply.Append(rest);
  }

  Call& call_;
  Payloads payloads_;
  const WireOperands& wire_;
  const v1::Options& options_;
  // Empty for an eager op.
  std::string graph_id_;
  std::chrono::nanoseconds planned_{};
  // What Measure has reserved, and how long it computed.
  BytesByMemory measuring_;
  std::chrono::nanoseconds computed_{};
};

template <class Message>
Outcome<> ParseAndTry(Call& call) {
  StackArena arena;
  auto& request = arena.Make<Message>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  return Job::Try(call, request, std::move(payloads));
}

}  // namespace

Outcome<> handlers::Execute(Call& call) { return ParseAndTry<v1::ExecuteRequest>(call); }

Outcome<> handlers::Run(Call& call) { return ParseAndTry<v1::RunRequest>(call); }

Outcome<> handlers::Streamed(Call& call, bool previous_failed) {
  StackArena arena;
  auto& request = arena.Make<v1::StreamRequest>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  if (request.needs_previous() && previous_failed) {
    return Error(Reason::kSkipped, "skipped, since the request before it failed or was skipped");
  }
  if (request.has_execute()) {
    RETURN_UNLESS_DONE(Job::Try(call, *request.mutable_execute(), std::move(payloads)));
    call.reply.Nest(v1::StreamResponse::kExecuteFieldNumber);
  } else if (request.has_run()) {
    RETURN_UNLESS_DONE(Job::Try(call, *request.mutable_run(), std::move(payloads)));
    call.reply.Nest(v1::StreamResponse::kRunFieldNumber);
  } else {
    return Error(Reason::kMalformed, "the request has neither `execute` nor `run`");
  }
  return absl::OkStatus();
}

Outcome<> handlers::Explain(Call& call) {
  RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  v1::ExplainRequest request;
  ASSIGN_IF_DONE(const Payloads payloads, call.Parse(request));
  RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kBrief, DecodedBytes(request.graph(), payloads)));
  ASSIGN_OR_RETURN(const Graph graph, DecodeGraph(request.graph(), payloads));
  ASSIGN_IF_DONE(Operands operands, CheckOperands(call, graph, request.inputs(), nullptr));
  ASSIGN_OR_RETURN(const Device* device,
                   operands.ChooseDevice(request.device(), call.runtime.devices));
  ASSIGN_IF_DONE(const Plan plan, MakePlan(call, graph, operands, {device->sorted_at_once()}));
  // Scalars that do not fit fail here as they would in Run.
  RETURN_IF_ERROR(operands.CheckNumbers(plan));
  return call.Reply(DescribePlan(graph, plan));
}

}  // namespace tensord
