// The memory budget and the queue, as a caller meets them.
#include <list>
#include <thread>

#include <grpcpp/create_channel.h>

#include "tests/support/calls.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;

// A small request for a large result.
absl::StatusOr<Result> Make(const Client& client, int64_t mebibytes,
                            const CallOptions& options = {}) {
  return client.Execute("tile", {Filled(4)}, {{"repetitions", mebibytes << 18}}, options);
}

// A server whose memory an endless call holds the most of.
class Crowded {
 public:
  explicit Crowded(Strings flags = {})
      : server((flags.insert(flags.end(), {"--memory-limit", "100MiB"}), flags)) {
    holder.emplace(server);
    EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  }

  // Returns once the call is in the queue.
  template <class Call>
  std::future<absl::StatusOr<Result>> Queue(Call call) {
    const double before = server.Metric("tensord_queue_length");
    auto result = std::async(std::launch::async, call);
    EXPECT_TRUE(Eventually([&] {
      return server.Metric("tensord_queue_length") > before &&
             server.Metric("tensord_running_calls") == 1;
    }));
    return result;
  }

  Server server;
  const Client& client = server.client();
  std::optional<EndlessCall> holder;
};

TEST(Budget, WorkThatCouldFitLaterWaitsAndWhatNeverCouldDoesNot) {
  Crowded crowded;
  auto waiting = crowded.Queue([&] { return Make(crowded.client, 50); });
  EXPECT_TRUE(Failed(Make(crowded.client, 101).status(), kResourceExhausted, Reason::kOutOfMemory,
                     {"101 MiB", "memory-limit is 100 MiB"}));
  EXPECT_TRUE(Make(crowded.client, 5).ok());  // It delays nobody, so it may pass.
  crowded.holder.reset();
  const Result result = Must(waiting.get());
  EXPECT_EQ(std::ranges::count(result.outputs[0].values<float>(), 1), 50 << 18);
  EXPECT_GT(result.stats.queued().ByteSizeLong(), 0);
  EXPECT_TRUE(Eventually([&] { return crowded.server.MemoryUsed() == 0; }));
}

TEST(Budget, TheQueueIsBoundedInLengthAndARefusalHasNoEffect) {
  Crowded crowded({"--max-queue-length", "1"});
  const Session session = Must(crowded.client.OpenSession());
  Must(session.Upload(Filled(8), "x"));
  auto waiting = crowded.Queue([&] { return Make(crowded.client, 50); });
  EXPECT_TRUE(Failed(Make(session, 50, {.release = {"x"}}).status(), kResourceExhausted,
                     Reason::kOverloaded, {"max-queue-length is 1"}));
  EXPECT_EQ(Must(session.List()).size(), 1);
  crowded.holder.reset();
  EXPECT_TRUE(waiting.get().ok());
}

TEST(Budget, TheQueueIsBoundedInBytes) {
  Crowded crowded({"--max-queue-size", "10MiB"});
  const auto call = [&] { return crowded.client.Execute("sin", {Filled(20 << 20)}); };
  auto waiting = crowded.Queue(call);
  EXPECT_TRUE(Eventually([&] { return crowded.server.Metric("tensord_queue_bytes") >= 20 << 20; }));
  EXPECT_TRUE(Failed(call().status(), kResourceExhausted, Reason::kOverloaded,
                     {"max-queue-size is 10 MiB"}));
  EXPECT_TRUE(crowded.client.GetServerInfo().ok());
  crowded.holder.reset();
  EXPECT_TRUE(waiting.get().ok());
}

TEST(Budget, TheQueueIsBoundedInTime) {
  Crowded crowded({"--max-queue-time", "200ms"});
  EXPECT_TRUE(Failed(Make(crowded.client, 50).status(), kResourceExhausted, Reason::kOverloaded,
                     {"max-queue-time of 0.2 s"}));
  EXPECT_EQ(crowded.server.Metric("tensord_queue_length"), 0);
}

TEST(Budget, ResidentTensorsAreNotWaitedFor) {
  const Server server({"--memory-limit", "100MiB"});
  const Session session = Must(server.client().OpenSession());
  Must(Make(session, 60, {.store_as = {"x"}}));
  for (const absl::Status& status :
       {Make(session, 60).status(), session.Upload(Filled(60 << 20)).status(),
        session.Execute("sin", {RemoteTensor{"x"}}, {}, {.store_as = {"y"}}).status()}) {
    EXPECT_TRUE(Failed(status, kResourceExhausted, Reason::kOutOfMemory,
                       {"memory-limit", "resident tensors hold 60 MiB"}));
  }
  // An operand that is replaced is written over.
  EXPECT_TRUE(session.Execute("sin", {RemoteTensor{"x"}}, {}, {.store_as = {"x"}}).ok());
  // What a request releases is room for it, as an operand or not.
  EXPECT_TRUE(
      session.Execute("sin", {RemoteTensor{"x"}}, {}, {.store_as = {"x"}, .release = {"x"}}).ok());
  EXPECT_TRUE(Make(session, 60, {.store_as = {"y"}, .release = {"x"}}).ok());
  Must(session.Execute("identity", {RemoteTensor{"y"}}, {}, {.store_as = {"alias"}}));
  EXPECT_TRUE(Make(session, 60, {.store_as = {"z"}, .release = {"y", "alias"}}).ok());
}

TEST(Budget, WhenItIsFullCachesMakeWayAndTensorsCanStillBeFetchedAndReleased) {
  const Server server({"--memory-limit", "16MiB"});
  const Session session = Must(server.client().OpenSession());
  Must(session.Execute("sin", {1}));
  ASSERT_GT(server.Metric("tensord_memory_used_bytes", "caches"), 0);
  Must(session.Upload(Filled((16 << 20) - 128), "x"));
  EXPECT_EQ(server.Metric("tensord_memory_used_bytes", "caches"), 0);
  EXPECT_EQ(ReasonOf(session.Execute("sin", {Filled(1000)}).status()), Reason::kOutOfMemory);
  EXPECT_TRUE(session.Download({"x"}).ok());
  EXPECT_EQ(session.Release(Strings(1000, "x")), absl::OkStatus());
  EXPECT_TRUE(session.Execute("sin", {Filled(1000)}).ok());
}

TEST(Budget, CachesStayWithinTheirSize) {
  const Server server({"--cache-size", "64KiB"});
  for (int64_t length = 1; length <= 200; ++length) {
    Must(server.client().Execute("sin", {Filled(4 * length)}));
  }
  EXPECT_GT(server.Metric("tensord_cache_bytes", "plans"), 16 << 10);
  EXPECT_LE(server.Metric("tensord_cache_bytes", "plans"), 32 << 10);
  EXPECT_EQ(server.Metric("tensord_memory_used_bytes", "caches"),
            server.Metric("tensord_cache_bytes"));
}

TEST(Budget, AGraphsConstantIsChargedOnceForAllItsPlans) {
  const Server server({"--cache-size", "16MiB"});
  Program program;
  program.Add("add", {program.Input(1), Filled(6 << 20)});
  const v1::Graph graph = program.ToGraph();
  const std::vector<Tensor> shapes = {Filled(4), Filled(6 << 20)};
  std::string id;
  for (const Tensor& x : shapes) id = Must(server.client().Run(graph, {x})).graph_id;
  EXPECT_LT(server.Metric("tensord_cache_bytes"), 7 << 20);

  // The plans also serve a graph that has been forgotten and sent again.
  Program other;
  other.Add("add", {other.Input(1), Filled(6 << 20, 5)});
  Must(server.client().Run(other.ToGraph(), {1}));
  ASSERT_EQ(ReasonOf(server.client().RunById(id, {1}).status()), Reason::kGraphNotFound);
  for (const Tensor& x : shapes) {
    const Result result = Must(server.client().Run(graph, {x}));
    EXPECT_FALSE(result.stats.has_planned());
    EXPECT_TRUE(Same(result.outputs[0], Filled(6 << 20, 2)));
  }
}

TEST(Budget, AReplyCountsUntilItHasBeenSent) {
  const Server server({"--cache-size", "1MiB"});
  const auto stub = NewStub(server);
  auto tile = FromText<v1::StreamRequest>(
      "execute { op: 'tile' inputs { scalar { float_value: 1 } } "
      "attributes { key: 'repetitions' value { int_value: 8388608 } } }");
  std::vector<v1::StreamRequest> requests(3, tile);
  requests[1].mutable_execute()->mutable_options()->set_encoding(v1::ENCODING_VALUES);
  Program constant;
  constant.Add("identity", {Filled(64 << 20)});
  *requests[2].mutable_run()->mutable_graph() = constant.ToGraph();
  for (const v1::StreamRequest& request : requests) {
    grpc::ClientContext context;
    const auto stream = stub->Stream(&context);
    stream->Write(request);
    stream->WaitForInitialMetadata();  // It leaves with the reply's first bytes.
    EXPECT_NEAR(server.MemoryUsed(), 64 << 20, 1 << 10);
    context.TryCancel();
    EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  }
}

TEST(Budget, WhatParsingTakesCounts) {
  const Server server({"--memory-limit", "16MiB"});
  auto request = FromText<v1::ExecuteRequest>(
      "op: 'identity' inputs { tensor { dtype: DATA_TYPE_INT8 shape: 3000000 } }");
  const std::vector<int64_t> ints(3'000'000, 1);
  request.mutable_inputs(0)->mutable_tensor()->mutable_values()->mutable_ints()->Assign(
      ints.begin(), ints.end());
  grpc::ClientContext context;
  v1::ExecuteResponse response;
  EXPECT_EQ(ReasonOf(FromGrpc(NewStub(server)->Execute(&context, request, &response), context)),
            Reason::kOutOfMemory);
}

TEST(Budget, ManyLargeCallsAtOnceAllGetTheirAnswers) {
  const Server server({"--memory-limit", "64MiB", "--threads", "8"});
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 24; ++caller) {
    callers.emplace_back([&server, caller] {
      const Tensor x = Filled(12 << 20, static_cast<float>(caller));
      grpc::ChannelArguments own;
      own.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      own.SetMaxReceiveMessageSize(-1);
      const Client client(
          grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), own));
      absl::StatusOr<Result> y;
      while (ReasonOf((y = client.Execute("add", {x, 1})).status()) == Reason::kOverloaded) {
      }
      EXPECT_EQ(std::ranges::count(Must(y).outputs[0].values<float>(), caller + 1), 3 << 20);
    });
  }
  callers.clear();
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
}

TEST(Budget, CallsThatNeverSendTheirRequestHoldNobodyUpForLong) {
  const Server server({"--max-receiving", "1"});
  const auto channel = server.NewChannel();
  std::list<grpc::ClientContext> contexts;
  std::vector<std::unique_ptr<RawExecute>> silent;
  for (int i = 0; i < 500; ++i) {
    silent.push_back(CallThatSendsNothing(*channel, contexts.emplace_back()));
  }
  // One after the other they would take minutes, but another connection gets the next turn.
  EXPECT_TRUE(server.client().Execute("sin", {1}, {}, {.timeout = std::chrono::seconds(60)}).ok());
  silent[0]->WritesDone();
  EXPECT_TRUE(Failed(FromGrpc(silent[0]->Finish(), contexts.front()), kInvalidArgument,
                     Reason::kMalformed, {"without a request"}));
}

}  // namespace
}  // namespace tensord::testing
