// The handlers that plan and run ops and graphs. Each decodes, calls the runtime, and encodes.
#include <utility>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/stack_arena.h"
#include "server/handlers/describe.h"
#include "server/handlers/graph_codec.h"
#include "server/handlers/handlers.h"
#include "server/handlers/job_codec.h"
#include "server/runtime/planning.h"

namespace tensord {
namespace {

// Stands for the id of a graph of one op. Attributes have been checked, so their names are ours.
std::string KeyOf(const Graph::Node& node) {
  std::string key(node.op->name);
  for (const Graph::Operand& operand : node.operands) {
    key += std::holds_alternative<std::monostate>(operand) ? '-' : '+';
  }
  for (const auto& [name, value] : node.attributes) {
    const std::string bytes = Encode(value).SerializeAsString();
    key += fmt::format(" {} {} {}", name, bytes.size(), bytes);
  }
  return key;
}

// What differs between an ExecuteRequest and a RunRequest.
struct Decoded {
  const Program& program;
  std::string key;
  WireOperands operands;
  // Takes the place of the options' if it is not null.
  const std::string* device = nullptr;
  // For the reply, if it has one.
  std::string graph_id;
};

Outcome<> RunAndReply(Call& call, const Decoded& decoded, const v1::Options& wire_options,
                      Payloads payloads) {
  ASSIGN_OR_RETURN(JobOptions options, DecodeOptions(wire_options));
  if (decoded.device != nullptr) options.device = *decoded.device;
  ASSIGN_IF_DONE(const std::vector<Operand> operands,
                 DecodeOperands(call, decoded.program.first(), decoded.operands, &payloads));
  GrpcCaller caller(call, std::move(payloads), decoded.operands, wire_options.encoding());
  ASSIGN_IF_DONE(const JobResults results,
                 RunJob(call, {decoded.program, decoded.key, operands, options, caller}));
  caller.Reply(results, decoded.graph_id);
  return absl::OkStatus();
}

Outcome<> Handle(Call& call, const v1::ExecuteRequest& request, Payloads payloads) {
  ASSIGN_OR_RETURN(const Op* op, FindOp(request.op()));
  absl::StatusOr<Attributes> attributes = Decode(request.attributes());
  if (!attributes.ok()) return InContext(op->name, attributes.status());
  std::vector<bool> given;
  WireOperands operands;
  for (const v1::Operand& operand : request.inputs()) {
    given.push_back(operand.source_case() != v1::Operand::SOURCE_NOT_SET);
    if (given.back()) operands.push_back(&operand);
  }
  ASSIGN_OR_RETURN(Graph graph, Graph::OfOneOp(*op, given, *std::move(attributes)));
  const Program program(std::move(graph));
  const Graph::Node& node = program.first().nodes[0];
  return RunAndReply(call, {program, KeyOf(node), std::move(operands), node.target_device()},
                     request.options(), std::move(payloads));
}

Outcome<> Handle(Call& call, v1::RunRequest& request, Payloads payloads) {
  if (request.program_case() == v1::RunRequest::PROGRAM_NOT_SET) {
    return Error(Reason::kMalformed, "the request has neither a graph nor a graph_id");
  }
  // Its hash takes about as long, and as much memory, as decoding it.
  RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kPoller, DecodedBytes(request.graph(), payloads)));
  const std::string id =
      request.has_graph() ? GraphId(*request.mutable_graph(), payloads) : request.graph_id();
  TenantCache<Program>& programs = call.runtime.caches.graphs;
  std::shared_ptr<const Program> program = programs.Find(call.tenant, id);
  if (program == nullptr && !request.has_graph()) {
    return Error(Reason::kGraphNotFound, "no graph has the id {} here; send the graph itself",
                 Quote(id));
  }
  if (program == nullptr) {
    RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
    RETURN_IF_ERROR(CheckNotStopped(call.stop));
    ASSIGN_OR_RETURN(Graph graph, DecodeGraph(request.graph(), payloads));
    program = programs.Insert(call.tenant, id, Program(std::move(graph)));
  }
  return RunAndReply(call, {*program, id, AllOf(request.inputs()), nullptr, id}, request.options(),
                     std::move(payloads));
}

template <class Message>
Outcome<> ParseAndHandle(Call& call) {
  StackArena arena;
  auto& request = arena.Make<Message>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  return Handle(call, request, std::move(payloads));
}

}  // namespace

Outcome<> handlers::Execute(Call& call) { return ParseAndHandle<v1::ExecuteRequest>(call); }

Outcome<> handlers::Run(Call& call) { return ParseAndHandle<v1::RunRequest>(call); }

Outcome<> handlers::Streamed(Call& call, bool previous_failed) {
  StackArena arena;
  auto& request = arena.Make<v1::StreamRequest>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  if (request.needs_previous() && previous_failed) {
    return Error(Reason::kSkipped, "skipped, since the request before it failed or was skipped");
  }
  if (request.has_execute()) {
    RETURN_UNLESS_DONE(Handle(call, *request.mutable_execute(), std::move(payloads)));
    call.reply.Nest(v1::StreamResponse::kExecuteFieldNumber);
  } else if (request.has_run()) {
    RETURN_UNLESS_DONE(Handle(call, *request.mutable_run(), std::move(payloads)));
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
  ASSIGN_OR_RETURN(Graph graph, DecodeGraph(request.graph(), payloads));
  ASSIGN_IF_DONE(const std::vector<Operand> operands,
                 DecodeOperands(call, graph, AllOf(request.inputs()), nullptr));
  ASSIGN_IF_DONE(const Explanation explanation,
                 tensord::Explain(call, std::move(graph), operands, request.device()));
  return call.Reply(Describe(explanation));
}

}  // namespace tensord
