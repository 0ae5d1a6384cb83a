#include "server/transport/rpc_server.h"

#include <algorithm>
#include <limits>
#include <list>

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include "grpc/health/v1/health.pb.h"
#include "inference/inference.pb.h"
#include "server/transport/auth.h"
#include "server/transport/dispatcher.h"
#include "server/transport/listener.h"
#include "server/transport/rest_server.h"

namespace tensord {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr const char* kTensorService = "tensord.v1.TensorService";
constexpr const char* kInferenceService = "inference.GRPCInferenceService";

// A gRPC service whose methods all take an Rpc.
class RawService final : public grpc::Service {
 public:
  using Serve = std::function<Task<>(std::shared_ptr<Rpc>)>;

  explicit RawService(std::string name) : name_(std::move(name)) {}

  void Add(const char* method, Serve serve) {
    const std::string& path = paths_.emplace_back(fmt::format("/{}/{}", name_, method));
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(static_cast<int>(methods_.size()));
    methods_.push_back(std::move(serve));
  }

  void AcceptOn(Poller& poller) {
    for (int method = 0; method < std::ssize(methods_); ++method) {
      poller.Spawn(Accept(poller, method));
    }
  }

 private:
  // Until the server shuts down.
  Task<> Accept(Poller& poller, int method) {
    while (true) {
      auto rpc = std::make_shared<Rpc>(poller);
      const bool ok = co_await Completion([&](void* tag) {
        RequestAsyncBidiStreaming(method, &rpc->context, &rpc->stream, poller.queue(),
                                  poller.queue(), tag);
      });
      if (!ok) co_return;
      rpc->until_done = rpc;
      poller.Spawn(methods_[method](std::move(rpc)));
      co_await poller.Yield();  // A small call is answered before the next is prepared for.
    }
  }

  std::string name_;
  std::list<std::string> paths_;
  std::vector<Serve> methods_;
};

HealthCheckResponse HealthOf(const std::string& service, const std::stop_token& draining) {
  HealthCheckResponse response;
  response.set_status(draining.stop_requested() ? HealthCheckResponse::NOT_SERVING
                                                : HealthCheckResponse::SERVING);
  if (!service.empty() && service != kTensorService && service != kInferenceService) {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  }
  return response;
}

Task<std::string> ReadServiceName(Rpc& rpc, Stalls& stalls) {
  grpc::ByteBuffer bytes;
  const Stalls::Watch watch(stalls, rpc, "", Stalls::Cause::kRequest);
  co_await rpc.Read(bytes);
  HealthCheckRequest request;
  const bool valid = bytes.Length() <= kQuickBytes && Payloads::Parse(bytes, request).ok();
  co_return valid ? request.service() : "?";
}

Task<> CheckHealth(std::shared_ptr<Rpc> rpc, Stalls& stalls, std::stop_token draining) {
  const std::string service = co_await ReadServiceName(*rpc, stalls);
  const HealthCheckResponse health = HealthOf(service, draining);
  if (health.status() == HealthCheckResponse::SERVICE_UNKNOWN) {
    const absl::Status unknown = absl::NotFoundError("no service " + Quote(service));
    co_await rpc->Finish(unknown);
  } else {
    const grpc::ByteBuffer reply = Serialize(health);
    co_await rpc->Finish(reply);
  }
}

// Health changes only once, when the drain begins, and the watch ends with that.
Task<> WatchHealth(std::shared_ptr<Rpc> rpc, Stalls& stalls, std::stop_token draining) {
  const std::string service = co_await ReadServiceName(*rpc, stalls);
  const HealthCheckResponse first = HealthOf(service, draining);
  grpc::ByteBuffer reply = Serialize(first);
  co_await rpc->Write(reply);
  co_await rpc->DoneOr(draining);
  if (const HealthCheckResponse last = HealthOf(service, draining);
      last.status() != first.status()) {
    reply = Serialize(last);
    co_await rpc->Write(reply);
  }
  const absl::Status status = DrainingError();
  co_await rpc->Finish(status);
}

// ServerLive and ServerReady, which like health checks need no token.
Task<> AnswerProbe(std::shared_ptr<Rpc> rpc, Stalls& stalls, grpc::ByteBuffer reply) {
  const Stalls::Watch watch(stalls, *rpc, "", Stalls::Cause::kRequest);
  grpc::ByteBuffer request;
  co_await rpc->Read(request);
  request.Clear();
  co_await rpc->Finish(reply);
}

void Configure(grpc::ServerBuilder& builder, const Settings& settings) {
  // gRPC's own refusal has no reason and names no flag, so it is only the backstop to ours.
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::clamp<size_t>(
      2 * settings.max_message_size, kGrpcDefaultLimit, std::numeric_limits<int>::max())));
  // Past this much in its own buffers, gRPC ends any tenant's calls, so Connections acts long
  // before. Only reflection has threads of gRPC's.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(2 * Connections::MemoryBound(settings)).SetMaxThreads(32));
  // Left to grow, a window lets up to 32 MiB of each call arrive that nobody has asked to read.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, settings.grow_windows ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(kGrpcDefaultLimit));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 1024);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);  // Nothing reads its counters.
  // A few compressed kilobytes can stand for gigabytes.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // Clients may ping every 10 s, with some slack, and idle ones are pinged to find dead peers.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 8'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

// Returns what hands the server a connection. Current releases of gRPC abort if the older way is
// given one that its peer has reset.
std::function<void(int socket)> AddListener(grpc::ServerBuilder& builder, const Auth& auth) {
#if __has_include(<grpcpp/passive_listener.h>)
  const auto acceptor = std::make_shared<std::unique_ptr<grpc::experimental::PassiveListener>>();
  builder.experimental().AddPassiveListener(auth.credentials(), *acceptor);
  return [acceptor](int socket) {
    if (!(*acceptor)->AcceptConnectedFd(socket).ok()) close(socket);
  };
#else
  using Acceptor = grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<Acceptor> acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, auth.credentials());
  return [acceptor](int socket) {
    Acceptor::NewConnectionParameters connection{.fd = socket};
    acceptor->HandleNewConnection(&connection);
  };
#endif
}

class CoroutineServer final : public RpcServer {
 public:
  explicit CoroutineServer(const Parts& parts)
      : connections_(parts.runtime.settings),
        stalls_(parts.runtime.settings, parts.runtime.uptime),
        dispatcher_(parts, connections_, stalls_, draining_) {
    AddMethods(Dispatcher::TensorMethods(), tensors_);
    AddMethods(Dispatcher::InferenceMethods(), inference_);
    inference_.Add("ServerLive", [this](auto rpc) {
      inference::ServerLiveResponse response;
      response.set_live(true);
      return AnswerProbe(std::move(rpc), stalls_, Serialize(response));
    });
    inference_.Add("ServerReady", [this](auto rpc) {
      inference::ServerReadyResponse response;
      response.set_ready(!draining_.stop_requested());
      return AnswerProbe(std::move(rpc), stalls_, Serialize(response));
    });
    health_.Add("Check", [this](auto rpc) {
      return CheckHealth(std::move(rpc), stalls_, draining_.get_token());
    });
    health_.Add("Watch", [this](auto rpc) {
      return WatchHealth(std::move(rpc), stalls_, draining_.get_token());
    });
  }

  ~CoroutineServer() override {
    listener_.reset();
    if (server_ == nullptr) return;
    // The grace lets clients read what is already on its way.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    if (rest_ != nullptr) rest_->Stop();
    for (Poller& poller : pollers_) poller.Join();
  }

  absl::Status Listen(const Settings& settings, const Auth& auth) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    const auto serve_grpc = [this, serve = AddListener(builder, auth)](int socket,
                                                                       const auto& connection) {
      connections_.IndexByPeer(connection);
      serve(socket);
    };
    ASSIGN_OR_RETURN(address_, listener_->Bind(settings.listen, serve_grpc));
    if (!settings.http_listen.empty()) {
      const auto serve_rest = [this](int socket, const auto& connection) {
        rest_->Serve(socket, connection);
      };
      ASSIGN_OR_RETURN(http_address_, listener_->Bind(settings.http_listen, serve_rest));
    }
    Configure(builder, settings);
    builder.RegisterService(&tensors_).RegisterService(&inference_).RegisterService(&health_);
    for (size_t i = 0; i < std::clamp<size_t>(settings.threads / 4, 1, 8); ++i) {
      pollers_.emplace_back(builder.AddCompletionQueue());
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    for (Poller& poller : pollers_) {
      tensors_.AcceptOn(poller);
      inference_.AcceptOn(poller);
      health_.AcceptOn(poller);
      poller.Start();
    }
    if (!http_address_.empty()) {
      rest_ = std::make_unique<RestServer>(
          RestServer::Parts{settings, auth, dispatcher_, stalls_, draining_.get_token()}, pollers_);
    }
    listener_->Start(connections_);
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }
  std::string http_address() const override { return http_address_; }
  void BeginDrain() override { draining_.request_stop(); }
  bool is_serving() const override { return !draining_.stop_requested() && !listener_->is_full(); }
  void ExpireStalledCalls(Clock::time_point now) override { stalls_.Expire(now); }
  int running_calls() const override { return dispatcher_.running(); }
  bool TakeActivity() override { return dispatcher_.TakeActivity(); }

 private:
  void AddMethods(std::span<const Dispatcher::Method> methods, RawService& service) {
    for (const Dispatcher::Method& method : methods) {
      service.Add(method.name,
                  [this, &method](auto rpc) { return dispatcher_.Serve(std::move(rpc), method); });
    }
  }

  std::stop_source draining_;
  Connections connections_;
  Stalls stalls_;
  RawService tensors_{kTensorService};
  RawService inference_{kInferenceService};
  RawService health_{"grpc.health.v1.Health"};
  std::list<Poller> pollers_;
  std::unique_ptr<RestServer> rest_;  // It outlives the dispatcher's workers.
  Dispatcher dispatcher_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_ = std::make_unique<Listener>();
  std::string address_;
  std::string http_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Parts& parts) {
  // Never undone: gRPC 1.51 may take ten seconds to shut itself down, while clients wait for the
  // next server.
  grpc_init();
  auto server = std::make_unique<CoroutineServer>(parts);
  RETURN_IF_ERROR(server->Listen(parts.runtime.settings, parts.auth));
  return server;
}

}  // namespace tensord
