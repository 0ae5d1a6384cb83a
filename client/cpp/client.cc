#include "tensord/client.h"

#include <cstdlib>
#include <utility>

#include <absl/strings/numbers.h>
#include <grpcpp/create_channel.h>

#include "client/cpp/request.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/address.h"
#include "proto/stack_arena.h"

namespace tensord {
namespace {

std::shared_ptr<grpc::Channel> Connect(const std::string& address,
                                       const std::optional<Credentials::Tls>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A server that falls silent fails its calls within 35 s, and a retry within 10 s more.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 25'000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 25'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   10'000);  // The time that connecting may take.
  return grpc::CreateCustomChannel(address,
                                   tls ? grpc::SslCredentials({tls->ca, tls->key, tls->cert})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

std::string VariableOr(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

absl::Status CheckTokenIsSafe(const std::string& address, const Credentials& credentials) {
  if (credentials.token.empty() || credentials.tls || credentials.insecure || IsLocal(address)) {
    return absl::OkStatus();
  }
  if (bool allowed = false;
      absl::SimpleAtob(VariableOr("TENSORD_INSECURE", "0"), &allowed) && allowed) {
    return absl::OkStatus();
  }
  return Error(Reason::kCredentials,
               "the token would travel to {} unencrypted; use TLS, or allow that with "
               "TENSORD_INSECURE=1",
               Quote(address));
}

template <class Message>
absl::StatusOr<Result> Compute(const detail::Connection& connection, detail::Lease* lease,
                               const char* method, Message message,
                               const std::vector<Operand>& inputs, const CallOptions& options) {
  WireWriter writer;
  detail::Request request(std::move(message), inputs, options, lease, writer);
  const absl::StatusOr<grpc::ByteBuffer> reply =
      connection.Call(method, std::move(writer).Finish(), options.timeout);
  if (ReasonOf(reply.status()) == Reason::kAlreadyDone) {
    return request.Reconstruct(connection, options.timeout);
  }
  RETURN_IF_ERROR(reply.status());
  StackArena arena;
  auto& response = arena.Make<v1::RunResponse>();  // An ExecuteResponse is one without a graph id.
  ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(*reply, response));
  return request.Read(response, payloads);
}

absl::StatusOr<v1::ExplainResponse> AskToExplain(const detail::Connection& connection,
                                                 v1::ExplainRequest request,
                                                 const std::vector<Operand>& inputs,
                                                 const CallOptions& options) {
  for (const Operand& input : inputs) *request.add_inputs() = detail::Describe(input);
  request.set_device(options.device);
  return connection.Ask<v1::ExplainResponse>(TENSORD_METHOD("Explain"), request, options.timeout);
}

}  // namespace

Credentials Credentials::FromEnvironment() { return {VariableOr("TENSORD_TOKEN", "")}; }

Client::Client(const std::string& address, const Credentials& credentials)
    : connection_(std::make_shared<detail::Connection>(Connect(address, credentials.tls),
                                                       credentials.token,
                                                       CheckTokenIsSafe(address, credentials))) {}

Client::Client(std::shared_ptr<grpc::Channel> channel, std::string token)
    : connection_(std::make_shared<detail::Connection>(std::move(channel), std::move(token))) {}

Client Client::WithRetries(int retries) const {
  Client copy = *this;
  copy.connection_ = std::make_shared<detail::Connection>(connection_->WithRetries(retries));
  return copy;
}

std::string Client::DefaultAddress() { return VariableOr("TENSORD_SERVER", "127.0.0.1:50051"); }

absl::StatusOr<Result> Client::Execute(std::string_view op, const std::vector<Operand>& inputs,
                                       const Attributes& attributes,
                                       const CallOptions& options) const {
  return Compute(*connection_, lease_.get(), TENSORD_METHOD("Execute"),
                 detail::OfOp(op, attributes), inputs, options);
}

absl::StatusOr<Result> Client::Run(const v1::Graph& graph, const std::vector<Operand>& inputs,
                                   const CallOptions& options) const {
  return Compute(*connection_, lease_.get(), TENSORD_METHOD("Run"), detail::OfGraph(graph), inputs,
                 options);
}

absl::StatusOr<Result> Client::RunById(std::string_view graph_id,
                                       const std::vector<Operand>& inputs,
                                       const CallOptions& options) const {
  return Compute(*connection_, lease_.get(), TENSORD_METHOD("Run"), detail::OfGraphId(graph_id),
                 inputs, options);
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::Graph& graph,
                                                    const std::vector<Operand>& inputs,
                                                    const CallOptions& options) const {
  v1::ExplainRequest request;
  *request.mutable_graph() = graph;
  return AskToExplain(*connection_, std::move(request), inputs, options);
}

absl::StatusOr<Result> Client::RunModel(const ModelSource& model,
                                        const std::vector<Operand>& inputs,
                                        const CallOptions& options) const {
  return Compute(*connection_, lease_.get(), TENSORD_METHOD("Run"), detail::OfModel(model), inputs,
                 options);
}

absl::StatusOr<v1::ExplainResponse> Client::ExplainModel(const ModelSource& model,
                                                         const std::vector<Operand>& inputs,
                                                         const CallOptions& options) const {
  return AskToExplain(*connection_, detail::OfModel<v1::ExplainRequest>(model), inputs, options);
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels(const CallOptions& options) const {
  return connection_->Ask<v1::ListModelsResponse>(TENSORD_METHOD("ListModels"),
                                                  v1::ListModelsRequest(), options.timeout);
}

absl::StatusOr<v1::ModelInfo> Client::GetModel(std::string_view name,
                                               const CallOptions& options) const {
  if (name.empty()) return Error(Reason::kModelNotFound, "the model's name is empty");
  v1::ListModelsRequest request;
  request.set_model(std::string(name));
  ASSIGN_OR_RETURN(const v1::ListModelsResponse list,
                   connection_->Ask<v1::ListModelsResponse>(TENSORD_METHOD("ListModels"), request,
                                                            options.timeout));
  if (list.models().empty()) return Error(Reason::kMalformed, "the reply describes no model");
  return list.models(0);
}

absl::StatusOr<v1::ListOpsResponse> Client::ListOps(const CallOptions& options) const {
  return connection_->Ask<v1::ListOpsResponse>(TENSORD_METHOD("ListOps"), v1::ListOpsRequest(),
                                               options.timeout);
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) const {
  return connection_->Ask<v1::GetServerInfoResponse>(TENSORD_METHOD("GetServerInfo"),
                                                     v1::GetServerInfoRequest(), options.timeout);
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  using grpc::health::v1::HealthCheckResponse;
  ASSIGN_OR_RETURN(
      const HealthCheckResponse response,
      connection_->WithRetries(0).Ask<HealthCheckResponse>(
          "/grpc.health.v1.Health/Check", grpc::health::v1::HealthCheckRequest(), options.timeout));
  if (response.status() == HealthCheckResponse::SERVING) return absl::OkStatus();
  return Error(Reason::kDraining, "the server is {}",
               HealthCheckResponse::ServingStatus_Name(response.status()));
}

}  // namespace tensord
