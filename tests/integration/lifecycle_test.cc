// The server as a process: how it starts, bears callers that misbehave, and stops.
#include <csignal>
#include <future>
#include <list>
#include <thread>

#include <gmock/gmock.h>

#include "grpc/health/v1/health.grpc.pb.h"
#include "tests/support/calls.h"
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using grpc::health::v1::Health;
using grpc::health::v1::HealthCheckResponse;
using namespace std::chrono_literals;

// Too large to be answered on a polling thread.
void ExpectAWorkerAnswers(const Server& server) {
  const Tensor x = Tensor::Of(std::vector<float>(1 << 20, 2));
  const Result result = Must(server.client().Execute("add", {x, x}, {}, {.timeout = 60s}));
  EXPECT_EQ(std::ranges::count(result.outputs[0].values<float>(), 4), 1 << 20);
}

TEST(Start, TakesFlagsAndVariables) {
  const Server server({"--memory-limit", "0.5GiB", "--threads", "3", "--max-lease", "1.5h"},
                      {kNoGpu, "TENSORD_THREADS=5", "TENSORD_MAX_MESSAGE_SIZE=2MB"});
  const v1::GetServerInfoResponse info = Must(server.client().GetServerInfo());
  EXPECT_EQ(info.limits().at("threads"), 3);
  EXPECT_EQ(info.limits().at("max-message-size"), 2'000'000);
  EXPECT_EQ(info.limits().at("max-queue-size"), 128 << 20);
  EXPECT_EQ(info.limits().at("max-lease"), 90 * 60);
  EXPECT_EQ(info.devices(0).memory_limit(), 512 << 20);
}

TEST(Start, ListensOnAUnixSocket) {
  const std::string path = ::testing::TempDir() + "tensord-" + std::to_string(getpid()) + ".sock";
  const Server server({"--listen", "unix:" + path});
  EXPECT_EQ(server.address(), "unix:" + path);
  EXPECT_EQ(Server({"--listen", "unix:" + path}).ExitCode(), 1);
  EXPECT_EQ(server.client().CheckHealth(), absl::OkStatus());
  std::filesystem::remove(path);
}

TEST(Start, FailsOnMistakes) {
  const Server first;
  EXPECT_EQ(Server({"--listen", first.address()}).ExitCode(), 1);
  EXPECT_EQ(Server({"--instruction-set", "Z80"}).ExitCode(), 1);
  EXPECT_EQ(Server({"--listen", "0.0.0.0:0"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--listen", "localhost"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--threads", "0"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--threads", "1.5"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--max-run-time", "5 parsecs"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--metrics-listen", first.address()}).ExitCode(), 1);
  EXPECT_EQ(Server({"--cache-size", "-1"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--max-message-size", "2GiB"}).ExitCode(), 2);
  EXPECT_EQ(Server({"--drain-time", "nan"}).ExitCode(), 2);
  EXPECT_EQ(Server({}, {"TENSORD_MEMORY_LIMIT=lots"}).ExitCode(), 2);
}

TEST(Health, KnowsItsServices) {
  const Server server;
  const auto check = [&](const std::string& service) {
    grpc::ClientContext context;
    grpc::health::v1::HealthCheckRequest request;
    request.set_service(service);
    HealthCheckResponse response;
    const grpc::Status status =
        Health::NewStub(server.NewChannel())->Check(&context, request, &response);
    return std::pair(status.error_code(), response.status());
  };
  EXPECT_EQ(check("tensord.v1.TensorService"), std::pair(grpc::OK, HealthCheckResponse::SERVING));
  EXPECT_EQ(check("other").first, grpc::NOT_FOUND);
}

TEST(Callers, LongOpsDoNotStarveTheRest) {
  const Server server({"--workers", "2"});
  const EndlessCall first(server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  ExpectAWorkerAnswers(server);

  const EndlessCall second(server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= 2 * kEndlessBytes; }));
  EXPECT_EQ(server.client().CheckHealth({.timeout = 60s}), absl::OkStatus());
  EXPECT_TRUE(server.client().Execute("add", {1, 2}, {}, {.timeout = 60s}).ok());
}

TEST(Callers, CancelledCallsDoNotRunOn) {
  const Server server({"--workers", "2"});
  std::list<EndlessCall> calls;
  for (int i = 0; i < 10; ++i) calls.emplace_back(server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= 2 * kEndlessBytes; }));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tensord_queue_length") == 8; }));
  calls.clear();
  EXPECT_TRUE(Eventually([&] { return server.Metric("tensord_calls_total", "CANCELLED") == 10; }));
  EXPECT_EQ(server.Metric("tensord_running_calls"), 0);
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  ExpectAWorkerAnswers(server);
}

TEST(Callers, ADeadlineStopsTheWork) {
  const Server server({"--workers", "1"});
  const Program program = EndlessProgram();
  EXPECT_EQ(
      server.client().Run(program.ToGraph(), program.inputs(), {.timeout = 1s}).status().code(),
      absl::StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(
      Eventually([&] { return server.Metric("tensord_calls_total", "DEADLINE_EXCEEDED") == 1; }));
  ExpectAWorkerAnswers(server);
}

TEST(Callers, DeadlinesThatRaceCompletionLeaveNothingBehind) {
  Server server;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&server, caller] {
      const Tensor x = Tensor::Of(std::vector<float>(size_t{2000} << 2 * caller, 1));
      for (int call = 0; call < 750; ++call) {
        const auto y =
            server.client().Execute("add", {x, call}, {}, {.timeout = 1ms * (1 + call % 4)});
        if (y.ok()) {
          ASSERT_EQ(std::ranges::count(y->outputs[0].values<float>(), 1 + call), x.shape()[0]);
        } else {
          ASSERT_TRUE(absl::IsDeadlineExceeded(y.status()) || absl::IsCancelled(y.status()))
              << y.status();
        }
      }
    });
  }
  callers.clear();
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  server.Signal(SIGTERM);  // An orphaned call would keep it from ending.
  EXPECT_EQ(server.ExitCode(), 0);
}

TEST(Callers, WorkIsStoppedAtTheMaximumRunTime) {
  const Server server({"--max-run-time", "300ms"});
  const Program program = EndlessProgram();
  EXPECT_TRUE(Failed(server.client().Run(program.ToGraph(), program.inputs()).status(),
                     absl::StatusCode::kDeadlineExceeded, Reason::kTimeLimit,
                     {"max-run-time", "0.3 s"}));
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  EXPECT_TRUE(server.client().Execute("add", {1, 2}).ok());
}

TEST(Memory, GoesBackAfterABurst) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer keeps freed memory";
  const Server server;
  const size_t idle = server.ResidentBytes();
  for (size_t mebibytes = 1; mebibytes <= 64; mebibytes *= 2) {
    ASSERT_TRUE(
        server.client().Execute("sin", {Tensor::Of(std::vector<float>(mebibytes << 18))}).ok());
  }
  ASSERT_GT(server.ResidentBytes(), idle + (64 << 20));
  EXPECT_TRUE(Eventually([&] { return server.ResidentBytes() < idle + (16 << 20); }));
}

TEST(Stop, SigtermLetsARunningOpFinishAndEndsAnIdleStream) {
  Server server({"--threads", "1", "--drain-time", "1h"});
  grpc::ClientContext context;
  const auto health = Health::NewStub(server.NewChannel());
  const auto watch = health->Watch(&context, {});
  HealthCheckResponse response;
  ASSERT_TRUE(watch->Read(&response));
  EXPECT_EQ(response.status(), HealthCheckResponse::SERVING);

  const auto stub = NewStub(server);
  grpc::ClientContext idle_context;
  const auto idle = stub->Stream(&idle_context);
  v1::StreamResponse answer;
  ASSERT_TRUE(idle->Write({}) && idle->Read(&answer));
  EXPECT_THAT(server.Http("GET /healthz HTTP/1.1\r\n\r\n"), ::testing::StartsWith("HTTP/1.1 200"));

  const Tensor x = Tensor::Of(std::vector<Complex128>(1 << 14, {0.5, 0.25}));
  auto running = std::async(std::launch::async,
                            [&] { return Chain(x, "cos", 4000).RunAsGraph(server.client(), {}); });
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() > 0; }));
  server.Signal(SIGTERM);

  ASSERT_TRUE(watch->Read(&response));
  EXPECT_EQ(response.status(), HealthCheckResponse::NOT_SERVING);
  EXPECT_THAT(server.Http("GET /healthz HTTP/1.1\r\n\r\n"), ::testing::StartsWith("HTTP/1.1 503"));
  EXPECT_FALSE(idle->Read(&answer));
  EXPECT_TRUE(Failed(FromGrpc(idle->Finish(), idle_context), absl::StatusCode::kUnavailable,
                     Reason::kDraining, {}));
  EXPECT_TRUE(Failed(server.client().Execute("add", {1, 2}).status(),
                     absl::StatusCode::kUnavailable, Reason::kDraining, {"shutting down"}));
  // Repeating cos leads to the one number that is its own cosine.
  EXPECT_TRUE(Near(running.get()[0], Numbers(1 << 14, 0.73908513321516064L), 8));
  EXPECT_EQ(server.ExitCode(), 0);
}

TEST(Stop, WorkThatOutlastsTheDrainIsCancelled) {
  Server server({"--drain-time", "0.1"});
  EndlessCall call(server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  server.Signal(SIGINT);
  EXPECT_EQ(server.ExitCode(), 0);
  EXPECT_EQ(call.Wait().code(), absl::StatusCode::kUnavailable);
}

}  // namespace
}  // namespace tensord::testing
