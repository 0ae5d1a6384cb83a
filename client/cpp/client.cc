#include "tensord/client.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include <absl/strings/match.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>

#include "grpc/health/v1/health.pb.h"
#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "proto/metadata.h"
#include "proto/stack_arena.h"
#include "proto/wire_writer.h"

namespace tensord {
namespace {

using Clock = std::chrono::system_clock;
using Channel = std::shared_ptr<grpc::Channel>;

Channel Connect(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(kReasonKey);
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  if (found != trailers.end()) {
    v1::ErrorReason_Parse(std::string(found->second.begin(), found->second.end()), &reason);
  }
  if (reason == v1::ERROR_REASON_UNSPECIFIED) {
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
  return MakeError(static_cast<Reason>(reason), status.error_message());
}

absl::StatusOr<grpc::ByteBuffer> CallOnce(const Channel& channel, const char* method,
                                          const grpc::ByteBuffer& request,
                                          Clock::time_point deadline) {
  grpc::ClientContext context;
  context.set_deadline(deadline);
  grpc::ByteBuffer reply;
  // What a generated stub calls, here with bytes in place of messages.
  const grpc::Status status = grpc::internal::BlockingUnaryCall(
      channel.get(), {method, grpc::internal::RpcMethod::NORMAL_RPC}, &context, request, &reply);
  if (!status.ok()) return FromGrpc(status, context);
  return reply;
}

absl::StatusOr<grpc::ByteBuffer> Call(const Channel& channel, const char* method,
                                      const grpc::ByteBuffer& request, const CallOptions& options) {
  if (request.Length() > std::numeric_limits<int>::max()) {
    return Error(Reason::kLimit, "the request has {} bytes, and a message holds less than 2 GiB",
                 request.Length());
  }
  const Clock::time_point deadline =
      options.timeout ? Clock::now() + *options.timeout : Clock::time_point::max();
  absl::StatusOr<grpc::ByteBuffer> reply = CallOnce(channel, method, request, deadline);
  // gRPC 1.51 now and then gives up on a good connection, having lost connect's errno. Nothing was
  // sent, so the call can wait a moment for gRPC's next try.
  if (absl::StartsWith(reply.status().message(), "failed to connect") &&
      channel->WaitForConnected(
          std::min(deadline, Clock::now() + std::chrono::milliseconds(500)))) {
    return CallOnce(channel, method, request, deadline);
  }
  return reply;
}

// For replies that carry no tensor's content.
template <class Response>
absl::StatusOr<Response> Ask(const Channel& channel, const char* method,
                             const google::protobuf::MessageLite& request,
                             const CallOptions& options) {
  ASSIGN_OR_RETURN(const grpc::ByteBuffer reply,
                   Call(channel, method, Serialize(request), options));
  Response response;
  RETURN_IF_ERROR(Payloads::Parse(reply, response).status());
  return response;
}

// Without a tensor's content.
v1::Operand Describe(const Operand& operand) {
  v1::Operand described;
  if (const auto* scalar = std::get_if<Scalar>(&operand)) {
    *described.mutable_scalar() = Encode(*scalar);
  } else {
    const auto* tensor = std::get_if<Tensor>(&operand);
    *described.mutable_tensor() = Encode(tensor ? tensor->type() : std::get<TensorType>(operand));
  }
  return described;
}

template <class Request>
absl::StatusOr<Result> Compute(const Channel& channel, const char* method, Request request,
                               const std::vector<Operand>& inputs, const CallOptions& options) {
  if (!options.device.empty()) request.mutable_options()->set_device(options.device);
  WireWriter writer;
  writer.Append(request);
  for (const Operand& input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) {
      writer.AppendTensor({Request::kInputsFieldNumber, v1::Operand::kTensorFieldNumber}, *tensor);
    } else {
      Request part;
      *part.add_inputs() = Describe(input);
      writer.Append(part);
    }
  }
  ASSIGN_OR_RETURN(const grpc::ByteBuffer reply,
                   Call(channel, method, std::move(writer).Finish(), options));

  StackArena arena;
  auto& response = arena.Make<v1::RunResponse>();  // An ExecuteResponse is one without a graph id.
  ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(reply, response));
  Result result{{}, response.stats(), response.graph_id()};
  for (const v1::Tensor& output : response.outputs()) {
    ASSIGN_OR_RETURN(Tensor tensor, Decode(output, payloads));
    result.outputs.push_back(std::move(tensor));
  }
  return result;
}

constexpr const char* kRun = "/tensord.v1.TensorService/Run";

}  // namespace

Client::Client(const std::string& address) : Client(Connect(address)) {}

Client::Client(std::shared_ptr<grpc::Channel> channel) : channel_(std::move(channel)) {}

std::string Client::DefaultAddress() {
  const char* address = std::getenv("TENSORD_SERVER");
  return address != nullptr && *address != '\0' ? address : "127.0.0.1:50051";
}

absl::StatusOr<Result> Client::Execute(std::string_view op, const std::vector<Operand>& inputs,
                                       const Attributes& attributes,
                                       const CallOptions& options) const {
  v1::ExecuteRequest request;
  request.set_op(std::string(op));
  for (const auto& [name, value] : attributes)
    (*request.mutable_attributes())[name] = Encode(value);
  return Compute(channel_, "/tensord.v1.TensorService/Execute", std::move(request), inputs,
                 options);
}

absl::StatusOr<Result> Client::Run(const v1::Graph& graph, const std::vector<Operand>& inputs,
                                   const CallOptions& options) const {
  v1::RunRequest request;
  *request.mutable_graph() = graph;
  return Compute(channel_, kRun, std::move(request), inputs, options);
}

absl::StatusOr<Result> Client::RunById(std::string_view graph_id,
                                       const std::vector<Operand>& inputs,
                                       const CallOptions& options) const {
  v1::RunRequest request;
  request.set_graph_id(std::string(graph_id));
  return Compute(channel_, kRun, std::move(request), inputs, options);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::Graph& graph,
                                                    const std::vector<Operand>& inputs,
                                                    const CallOptions& options) const {
  v1::ExplainRequest request;
  *request.mutable_graph() = graph;
  for (const Operand& input : inputs) *request.add_inputs() = Describe(input);
  request.set_device(options.device);
  return Ask<v1::ExplainResponse>(channel_, "/tensord.v1.TensorService/Explain", request, options);
}

absl::StatusOr<v1::ListOpsResponse> Client::ListOps(const CallOptions& options) const {
  return Ask<v1::ListOpsResponse>(channel_, "/tensord.v1.TensorService/ListOps",
                                  v1::ListOpsRequest(), options);
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) const {
  return Ask<v1::GetServerInfoResponse>(channel_, "/tensord.v1.TensorService/GetServerInfo",
                                        v1::GetServerInfoRequest(), options);
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  using grpc::health::v1::HealthCheckResponse;
  ASSIGN_OR_RETURN(const HealthCheckResponse response,
                   Ask<HealthCheckResponse>(channel_, "/grpc.health.v1.Health/Check",
                                            grpc::health::v1::HealthCheckRequest(), options));
  if (response.status() == HealthCheckResponse::SERVING) return absl::OkStatus();
  return Error(Reason::kDraining, "the server is {}",
               HealthCheckResponse::ServingStatus_Name(response.status()));
}

}  // namespace tensord
