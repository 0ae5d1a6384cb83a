#include "server/rpc_server.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <list>
#include <new>

#include <boost/asio/bind_executor.hpp>
#include <boost/asio/thread_pool.hpp>
#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/core/errors.h"
#include "proto/metadata.h"
#include "server/poller.h"
#include "server/process.h"
#include "server/service.h"
#include "tensord/v1/tensor_service.grpc.pb.h"

namespace tensord {
namespace {

using Clock = std::chrono::steady_clock;
using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;
using v1::TensorService;

// Raw methods pass bytes, which the codec reads in place. gRPC answers the others UNIMPLEMENTED.
using RawService = TensorService::WithRawMethod_Execute<TensorService::WithRawMethod_Run<
    TensorService::WithRawMethod_Explain<TensorService::WithRawMethod_ListOps<
        TensorService::WithRawMethod_GetServerInfo<TensorService::Service>>>>>;
using Responder = grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>;

constexpr size_t kMaxErrorBytes = 1024;

// One call. It lives until both its handler has returned and gRPC has said that it is done.
template <class Request, class Writer>
struct Rpc final : Tag {
  Rpc() { context.AsyncNotifyWhenDone(static_cast<Tag*>(this)); }

  void Complete(bool /*ok*/) override {
    done.request_stop();
    const std::shared_ptr<Rpc> last = std::move(until_done);
  }

  grpc::ServerContext context;
  Request request;
  Writer writer{&context};
  // Requested when the caller cancels, leaves or passes its deadline.
  std::stop_source done;
  std::shared_ptr<Rpc> until_done;
};

using UnaryRpc = Rpc<grpc::ByteBuffer, Responder>;
using CheckRpc = Rpc<HealthCheckRequest, grpc::ServerAsyncResponseWriter<HealthCheckResponse>>;
using WatchRpc = Rpc<HealthCheckRequest, grpc::ServerAsyncWriter<HealthCheckResponse>>;

absl::Status DrainingError() { return Error(Reason::kDraining, "the server is shutting down"); }

grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context) {
  const auto reason = static_cast<v1::ErrorReason>(ReasonOf(status));
  context.AddTrailingMetadata(kReasonKey, v1::ErrorReason_Name(reason));
  return {static_cast<grpc::StatusCode>(status.code()),
          Shorten(std::string(status.message()), kMaxErrorBytes)};
}

void Configure(grpc::ServerBuilder& builder, const Settings& settings) {
  // gRPC's own refusal has no reason and names no flag, so it is only the backstop to the
  // Service's.
  builder.SetMaxReceiveMessageSize(static_cast<int>(
      std::min<size_t>(2 * settings.max_message_size, std::numeric_limits<int>::max())));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(
      std::max<size_t>(16 * settings.max_message_size, size_t{1} << 30)));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 1024);
  // Or a second server on the same port would silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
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

class CoroutineServer final : public RpcServer {
 public:
  CoroutineServer(const Settings& settings, Service& service, std::function<void()> on_device_lost)
      : service_(service), on_device_lost_(std::move(on_device_lost)), workers_(settings.workers) {}

  ~CoroutineServer() override {
    if (server_ == nullptr) return;
    // The grace lets clients read what is already on its way.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    for (Poller& poller : pollers_) poller.Join();
    workers_.join();
  }

  absl::Status Listen(const Settings& settings) {
    const bool is_unix = settings.listen.starts_with("unix:");
    // gRPC would take the path from the server that has it.
    if (is_unix && IsSocketLive(settings.listen.substr(5))) {
      return Error(Reason::kValue, "cannot listen on {}: it is in use", settings.listen);
    }
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(settings.listen, grpc::InsecureServerCredentials(), &port);
    Configure(builder, settings);
    builder.RegisterService(&raw_).RegisterService(&health_);
    for (int i = 0; i < std::clamp(settings.threads / 4, 1, 8); ++i) {
      pollers_.emplace_back(builder.AddCompletionQueue());
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return Error(Reason::kValue, "cannot listen on {}: {}", settings.listen,
                   is_unix ? "no socket can be made there" : "it is in use, or not this machine's");
    }
    address_ =
        is_unix ? settings.listen
                : fmt::format("{}:{}", settings.listen.substr(0, settings.listen.rfind(':')), port);
    for (Poller& poller : pollers_) Serve(poller);
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }
  void BeginDrain() override { draining_.request_stop(); }
  int running_calls() const override { return running_calls_; }
  bool TakeActivity() override { return activity_.exchange(false); }

 private:
  using Handler = Service::Reply (Service::*)(Call&);

  void Serve(Poller& poller) {
    const auto unary = [&](auto request, Handler handler) {
      poller.Spawn(Accept<UnaryRpc>(poller, raw_, request, [this, handler](auto rpc) {
        return Answer(std::move(rpc), handler);
      }));
    };
    unary(&RawService::RequestExecute, &Service::Execute);
    unary(&RawService::RequestRun, &Service::Run);
    unary(&RawService::RequestExplain, &Service::Explain);
    unary(&RawService::RequestListOps, &Service::ListOps);
    unary(&RawService::RequestGetServerInfo, &Service::GetServerInfo);
    poller.Spawn(Accept<CheckRpc>(poller, health_, &Health::AsyncService::RequestCheck,
                                  [this](auto rpc) { return Check(std::move(rpc)); }));
    poller.Spawn(
        Accept<WatchRpc>(poller, health_, &Health::AsyncService::RequestWatch,
                         [this, &poller](auto rpc) { return Watch(std::move(rpc), poller); }));
    poller.Start();
  }

  // Spawns `handle` for each call of one method, until the server shuts down.
  template <class Kind, class Grpc, class Request, class Handle>
  static asio::awaitable<void> Accept(Poller& poller, Grpc& grpc, Request request, Handle handle) {
    while (true) {
      auto rpc = std::make_shared<Kind>();
      const bool ok = co_await Completion([&](void* tag) {
        (grpc.*request)(&rpc->context, &rpc->request, &rpc->writer, poller.queue(), poller.queue(),
                        tag);
      });
      if (!ok) co_return;
      rpc->until_done = rpc;
      poller.Spawn(handle(std::move(rpc)));
    }
  }

  asio::awaitable<void> Answer(std::shared_ptr<UnaryRpc> rpc, Handler handler) {
    ++running_calls_;
    Call call{.stop = rpc->done.get_token()};
    call.request.Swap(&rpc->request);
    Service::Reply reply = draining_.stop_requested() ? DrainingError() : Attempt(handler, call);
    if (NeedsWorker(reply.status())) {
      const Clock::time_point arrived = Clock::now();
      co_await asio::post(asio::bind_executor(workers_, asio::use_awaitable));
      call.on_worker = true;
      call.queued = Clock::now() - arrived;
      reply = Attempt(handler, call);
      activity_ = true;
    }
    co_await Completion([&](void* tag) {
      if (reply.ok()) return rpc->writer.Finish(*reply, grpc::Status::OK, tag);
      rpc->writer.FinishWithError(ToGrpc(reply.status(), rpc->context), tag);
    });
    --running_calls_;
  }

  Service::Reply Attempt(Handler handler, Call& call) try {
    RETURN_IF_ERROR(CheckNotStopped(call.stop));
    Service::Reply reply = (service_.*handler)(call);
    const bool lost = ReasonOf(reply.status()) == Reason::kDeviceLost;
    if (lost || absl::IsInternal(reply.status())) {
      spdlog::error("{}", std::string(reply.status().message()));
    }
    if (lost) {
      BeginDrain();
      on_device_lost_();
    }
    return reply;
  } catch (const std::bad_alloc&) {
    return Error(Reason::kOutOfMemory, "the server ran out of memory");
  }

  HealthCheckResponse HealthOf(const std::string& service) const {
    HealthCheckResponse response;
    response.set_status(draining_.stop_requested() ? HealthCheckResponse::NOT_SERVING
                                                   : HealthCheckResponse::SERVING);
    if (!service.empty() && service != TensorService::service_full_name()) {
      response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
    }
    return response;
  }

  asio::awaitable<void> Check(std::shared_ptr<CheckRpc> rpc) {
    const HealthCheckResponse response = HealthOf(rpc->request.service());
    grpc::Status status;
    if (response.status() == HealthCheckResponse::SERVICE_UNKNOWN) {
      status = {grpc::StatusCode::NOT_FOUND, "no service " + Quote(rpc->request.service())};
    }
    co_await Completion([&](void* tag) { rpc->writer.Finish(response, status, tag); });
  }

  // Health changes only once, when the drain begins, and the watch ends with that.
  asio::awaitable<void> Watch(std::shared_ptr<WatchRpc> rpc, Poller& poller) {
    const std::stop_callback end_on_drain(draining_.get_token(), [&] { rpc->done.request_stop(); });
    const HealthCheckResponse first = HealthOf(rpc->request.service());
    co_await Completion([&](void* tag) { rpc->writer.Write(first, tag); });

    grpc::Alarm alarm;
    std::optional<std::stop_callback<std::function<void()>>> wake;
    co_await Completion([&](void* tag) {
      wake.emplace(rpc->done.get_token(), [&alarm, &poller, tag] {
        alarm.Set(poller.queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC), tag);
      });
    });
    const HealthCheckResponse last = HealthOf(rpc->request.service());
    if (last.status() != first.status()) {
      co_await Completion([&](void* tag) { rpc->writer.Write(last, tag); });
    }
    const grpc::Status status = ToGrpc(DrainingError(), rpc->context);
    co_await Completion([&](void* tag) { rpc->writer.Finish(status, tag); });
  }

  Service& service_;
  std::function<void()> on_device_lost_;
  std::stop_source draining_;
  std::atomic<int> running_calls_ = 0;
  std::atomic<bool> activity_ = false;
  std::string address_;
  RawService raw_;
  Health::AsyncService health_;
  std::list<Poller> pollers_;
  asio::thread_pool workers_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Settings& settings,
                                                            Service& service,
                                                            std::function<void()> on_device_lost) {
  auto server = std::make_unique<CoroutineServer>(settings, service, std::move(on_device_lost));
  RETURN_IF_ERROR(server->Listen(settings));
  return server;
}

}  // namespace tensord
