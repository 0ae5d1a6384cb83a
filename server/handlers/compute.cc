// The handlers that plan and run ops and graphs. Each decodes, calls the runtime, and encodes.
#include <map>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/stack_arena.h"
#include "server/handlers/describe.h"
#include "server/handlers/graph_codec.h"
#include "server/handlers/handlers.h"
#include "server/handlers/job_codec.h"
#include "server/handlers/models.h"
#include "server/runtime/planning.h"

namespace tensord {
namespace {

bool IsGiven(const v1::Operand& operand) {
  return operand.source_case() != v1::Operand::SOURCE_NOT_SET;
}

// Stands for the id of a graph of one op. It is no valid UTF-8, so no caller's graph_id equals it.
std::string KeyOf(const Op& op, const v1::ExecuteRequest& request) {
  std::string key(op.name);
  key += '\xff';
  for (const v1::Operand& operand : request.inputs()) key += IsGiven(operand) ? '+' : '-';
  std::map<std::string_view, const v1::Attribute*> sorted;
  for (const auto& [name, value] : request.attributes()) sorted[name] = &value;
  for (const auto& [name, value] : sorted) {
    absl::StrAppend(&key, " ", name.size(), " ", value->ByteSizeLong(), " ");
    std::ignore = value->AppendToString(&key.append(name));
  }
  return key;
}

absl::StatusOr<Graph> DecodeOp(const Op& op, const v1::ExecuteRequest& request) {
  absl::StatusOr<Attributes> attributes = Decode(request.attributes());
  if (!attributes.ok()) return InContext(op.name, attributes.status());
  std::vector<bool> given;
  for (const v1::Operand& operand : request.inputs()) given.push_back(IsGiven(operand));
  return Graph::OfOneOp(op, given, *std::move(attributes));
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
  std::string key = KeyOf(*op, request);
  TenantCache<Program>& programs = call.runtime.caches.graphs;
  std::shared_ptr<const Program> program = programs.Find(call.tenant, key);
  if (program == nullptr) {
    ASSIGN_OR_RETURN(Graph graph, DecodeOp(*op, request));
    program = programs.Insert(call.tenant, key, Program(std::move(graph)));
  }
  WireOperands operands = AllOf(request.inputs());
  std::erase_if(operands, [](const v1::Operand* operand) { return !IsGiven(*operand); });
  const std::string* device = program->first().nodes[0].target_device();
  return RunAndReply(call, {*program, std::move(key), std::move(operands), device},
                     request.options(), std::move(payloads));
}

template <class Message>
Outcome<Graph> GraphOfModel(Call& call, const Message& request, const Payloads& payloads,
                            std::string_view device) {
  if (request.has_onnx()) RETURN_UNLESS_DONE(UseOwnModel(call, request.onnx(), payloads, device));
  return GraphOfModel(call, request.model(), request.inputs_size());
}

Outcome<> Handle(Call& call, v1::RunRequest& request, Payloads payloads) {
  if (request.program_case() == v1::RunRequest::PROGRAM_NOT_SET) {
    return Error(Reason::kMalformed, "the request has neither a graph, a graph_id nor a model");
  }
  if (request.has_model() || request.has_onnx()) {
    ASSIGN_IF_DONE(Graph graph, GraphOfModel(call, request, payloads, request.options().device()));
    return RunAndReply(
        call, {Program(std::move(graph)), KeyOfModel(request.model()), AllOf(request.inputs())},
        request.options(), std::move(payloads));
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

// Before the graph is looked for, which a server that has restarted no longer has.
template <class Message>
Outcome<> HandleOnce(Call& call, Message& request, Payloads payloads) {
  return call.Once(request.options().sequence(),
                   [&] { return Handle(call, request, std::move(payloads)); });
}

Outcome<> Handle(Call& call, v1::StreamRequest& request, Payloads payloads) {
  if (request.has_execute()) {
    RETURN_UNLESS_DONE(HandleOnce(call, *request.mutable_execute(), std::move(payloads)));
    call.reply.Nest(v1::StreamResponse::kExecuteFieldNumber);
  } else if (request.has_run()) {
    RETURN_UNLESS_DONE(HandleOnce(call, *request.mutable_run(), std::move(payloads)));
    call.reply.Nest(v1::StreamResponse::kRunFieldNumber);
  } else {
    return Error(Reason::kMalformed, "the request has neither `execute` nor `run`");
  }
  return absl::OkStatus();
}

template <class Message>
Outcome<> ParseAndHandle(Call& call) {
  StackArena arena;
  auto& request = arena.Make<Message>();
  ASSIGN_IF_DONE(Payloads payloads, call.Parse(request));
  return HandleOnce(call, request, std::move(payloads));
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
  return Handle(call, request, std::move(payloads));
}

Outcome<> handlers::Explain(Call& call) {
  RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  v1::ExplainRequest request;
  ASSIGN_IF_DONE(const Payloads payloads, call.Parse(request));
  RETURN_UNLESS_DONE(call.ReserveScratch(Lane::kBrief, DecodedBytes(request.graph(), payloads)));
  ASSIGN_IF_DONE(Graph graph, request.has_model() || request.has_onnx()
                                  ? GraphOfModel(call, request, payloads, request.device())
                                  : Outcome<Graph>(DecodeGraph(request.graph(), payloads)));
  ASSIGN_IF_DONE(const std::vector<Operand> operands,
                 DecodeOperands(call, graph, AllOf(request.inputs()), nullptr));
  ASSIGN_IF_DONE(const Explanation explanation,
                 tensord::Explain(call, std::move(graph), operands, request.device()));
  return call.Reply(Describe(explanation));
}

}  // namespace tensord
