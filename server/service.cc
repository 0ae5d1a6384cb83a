#include "server/service.h"

#include <utility>

#include "kernels/core/errors.h"
#include "kernels/graph/execute.h"
#include "proto/codec.h"
#include "proto/stack_arena.h"
#include "server/describe.h"
#include "server/graph_codec.h"
#include "server/operands.h"
#include "server/reply.h"

namespace tensord {
namespace {

using Clock = std::chrono::steady_clock;

// The most that a polling thread takes on.
constexpr size_t kQuickBytes = 32 << 10;
constexpr double kQuickWork = 16 << 10;

absl::Status RequireWorkerIf(bool slow, const Call& call) {
  return slow && !call.on_worker ? absl::FailedPreconditionError("") : absl::OkStatus();
}

absl::StatusOr<Payloads> Parse(const Call& call, const Settings& settings,
                               google::protobuf::Message& request) {
  const size_t size = call.request.Length();
  if (size > settings.max_message_size) {
    return Error(Reason::kLimit, "the request has {} bytes, and max-message-size is {}", size,
                 settings.max_message_size);
  }
  RETURN_IF_ERROR(RequireWorkerIf(size > kQuickBytes, call));
  return Payloads::Parse(call.request, request);
}

absl::Status CheckLimits(const Plan& plan, double reply_size, const Settings& settings,
                         const Device& device) {
  if (reply_size <= static_cast<double>(settings.max_message_size)) {
    return device.memory().CheckFits(plan.peak_bytes);
  }
  return Error(
      Reason::kLimit,
      "a reply with {}{} would have up to {:.0f} bytes, and max-message-size is {}; a larger "
      "result can only be kept with store_as, on a server that has sessions",
      ToString(plan.outputs[0].type), plan.outputs.size() > 1 ? " and the other outputs" : "",
      reply_size, settings.max_message_size);
}

// An eager op's stand-in for a graph id. Attributes have been checked, so their names are ours.
std::string KeyOf(const Graph::Node& node) {
  std::string key(node.op->name);
  for (const auto& [name, value] : node.attributes) {
    const std::string bytes = Encode(value).SerializeAsString();
    key += fmt::format(" {} {} {}", name, bytes.size(), bytes);
  }
  return key;
}

std::string PlanKey(std::string key, const Device& device, std::span<const InputType> types) {
  key.append(1, '\0').append(device.name()).append(1, '\0');
  for (const InputType& type : types) {
    key += {static_cast<char>(type.tensor.dtype), static_cast<char>(type.weak),
            static_cast<char>(type.tensor.shape.size())};
    key.append(reinterpret_cast<const char*>(type.tensor.shape.data()),
               type.tensor.shape.size() * sizeof(int64_t));
  }
  return key;
}

void Store(std::chrono::nanoseconds duration, google::protobuf::Duration& out) {
  out.set_seconds(duration.count() / std::nano::den);
  out.set_nanos(static_cast<int32_t>(duration.count() % std::nano::den));
}

}  // namespace

bool NeedsWorker(const absl::Status& status) { return absl::IsFailedPrecondition(status); }

// What Execute and Run have in common.
struct Service::Job {
  const Graph& graph;
  // Empty for an eager op.
  std::string graph_id;
  const WireOperands& operands;
  const v1::Options& options;
  Payloads payloads;

  Device* device = nullptr;
  std::vector<InputType> types;
  std::chrono::nanoseconds planned{};
};

Service::Service(const Settings& settings, const Devices& devices)
    : settings_(settings),
      devices_(devices),
      graphs_(settings.cache_size / 2),
      plans_(settings.cache_size / 2) {}

Service::Reply Service::Execute(Call& call) {
  StackArena arena;
  auto& request = arena.Make<v1::ExecuteRequest>();
  ASSIGN_OR_RETURN(Payloads payloads, Parse(call, settings_, request));
  ASSIGN_OR_RETURN(const Op* op, FindOp(request.op()));
  absl::StatusOr<Attributes> attributes = Decode(request.attributes());
  if (!attributes.ok()) return InContext(op->name, attributes.status());
  ASSIGN_OR_RETURN(const Graph graph,
                   Graph::OfOneOp(*op, request.inputs_size(), *std::move(attributes)));
  return Compute(call, {graph, "", request.inputs(), request.options(), std::move(payloads)});
}

Service::Reply Service::Run(Call& call) {
  StackArena arena;
  auto& request = arena.Make<v1::RunRequest>();
  ASSIGN_OR_RETURN(Payloads payloads, Parse(call, settings_, request));
  if (request.program_case() == v1::RunRequest::PROGRAM_NOT_SET) {
    return Error(Reason::kMalformed, "the request has neither a graph nor a graph_id");
  }
  std::string id =
      request.has_graph() ? GraphId(*request.mutable_graph(), payloads) : request.graph_id();
  std::shared_ptr<const Graph> graph = graphs_.Find(id);
  if (graph == nullptr && !request.has_graph()) {
    return Error(Reason::kGraphNotFound, "no graph has the id {} here; send the graph itself",
                 Quote(id));
  }
  if (graph == nullptr) {
    RETURN_IF_ERROR(RequireWorkerIf(true, call));
    ASSIGN_OR_RETURN(Graph decoded, DecodeGraph(request.graph(), payloads));
    const size_t cost = decoded.Footprint();
    graph = graphs_.Insert(id, std::make_shared<const Graph>(std::move(decoded)), cost);
  }
  return Compute(call,
                 {*graph, std::move(id), request.inputs(), request.options(), std::move(payloads)});
}

absl::StatusOr<std::shared_ptr<const Plan>> Service::PlanFor(const Call& call, Job& job) {
  const bool eager = job.graph.is_eager();
  std::string key =
      PlanKey(eager ? KeyOf(job.graph.nodes[0]) : job.graph_id, *job.device, job.types);
  if (std::shared_ptr<const Plan> cached = plans_.Find(key)) return cached;
  RETURN_IF_ERROR(RequireWorkerIf(!eager, call));

  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(Plan plan, MakePlan(job.graph, job.types));
  RETURN_IF_ERROR(FoldConstants(plan, *job.device, call.stop));
  job.planned = Clock::now() - start;
  const size_t cost = key.size() + plan.Footprint();
  return plans_.Insert(std::move(key), std::make_shared<const Plan>(std::move(plan)), cost);
}

Service::Reply Service::Compute(Call& call, Job job) {
  const v1::Encoding encoding = job.options.encoding();
  RETURN_IF_ERROR(CheckOptions(job.options, job.graph.outputs.size()));
  ASSIGN_OR_RETURN(job.device, devices_.Find(job.options.device()));
  ASSIGN_OR_RETURN(job.types, CheckOperands(job.graph, job.operands, &job.payloads));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, PlanFor(call, job));

  const double reply_size = ReplySizeBound(*plan, encoding);
  if (const absl::Status status = CheckLimits(*plan, reply_size, settings_, *job.device);
      !status.ok()) {
    return job.graph.is_eager() ? InContext(job.graph.Describe(0), status) : status;
  }
  RETURN_IF_ERROR(RequireWorkerIf(
      !job.device->is_host() || plan->work > kQuickWork || reply_size > kQuickBytes, call));

  ASSIGN_OR_RETURN(std::vector<Argument> arguments,
                   LoadOperands(job.graph, job.operands, job.types, job.payloads, job.device));
  job.payloads = {};
  call.request.Clear();
  ASSIGN_OR_RETURN(std::vector<BufferPtr> slots, Bind(job.graph, *plan, std::move(arguments)));
  ASSIGN_OR_RETURN(const Execution execution,
                   tensord::Execute(*plan, std::move(slots), *job.device, call.stop));

  StackArena arena;
  auto& rest = arena.Make<v1::RunResponse>();  // Without an id, an ExecuteResponse too.
  if (!job.graph_id.empty()) rest.set_graph_id(job.graph_id);
  v1::RunStats& stats = *rest.mutable_stats();
  stats.set_device(job.device->name());
  if (call.queued.count() > 0) Store(call.queued, *stats.mutable_queued());
  if (job.planned.count() > 0) Store(job.planned, *stats.mutable_planned());
  Store(execution.computed, *stats.mutable_computed());
  WireWriter writer;
  AppendOutputs(execution.outputs, encoding, writer);
  writer.Append(rest);
  return std::move(writer).Finish();
}

Service::Reply Service::Explain(Call& call) {
  RETURN_IF_ERROR(RequireWorkerIf(true, call));
  v1::ExplainRequest request;
  ASSIGN_OR_RETURN(const Payloads payloads, Parse(call, settings_, request));
  RETURN_IF_ERROR(devices_.Find(request.device()).status());
  ASSIGN_OR_RETURN(const Graph graph, DecodeGraph(request.graph(), payloads));
  ASSIGN_OR_RETURN(const std::vector<InputType> types,
                   CheckOperands(graph, request.inputs(), nullptr));
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph, types));
  // Scalars that do not fit fail here as they would in Run.
  ASSIGN_OR_RETURN(std::vector<Argument> scalars,
                   LoadOperands(graph, request.inputs(), types, payloads, nullptr));
  RETURN_IF_ERROR(Bind(graph, plan, std::move(scalars)).status());

  const v1::ExplainResponse response = DescribePlan(graph, plan);
  if (const size_t size = response.ByteSizeLong(); size > settings_.max_message_size) {
    return Error(Reason::kLimit, "the explanation has {} bytes, and max-message-size is {}", size,
                 settings_.max_message_size);
  }
  return Serialize(response);
}

Service::Reply Service::ListOps(Call& call) {
  v1::ListOpsRequest request;
  RETURN_IF_ERROR(Parse(call, settings_, request).status());
  return Serialize(DescribeOps());
}

Service::Reply Service::GetServerInfo(Call& call) {
  v1::GetServerInfoRequest request;
  RETURN_IF_ERROR(Parse(call, settings_, request).status());
  return Serialize(DescribeServer(settings_, devices_));
}

}  // namespace tensord
