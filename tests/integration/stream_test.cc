// The Stream call: order, failures, and clients that do not read.
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/support/calls.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;

// It and its reply have 1 MiB.
v1::StreamRequest LargeRequest() {
  auto request = FromText<v1::StreamRequest>(
      "execute { op: 'sin' inputs { tensor { dtype: DATA_TYPE_FLOAT32 shape: 262144 } } }");
  request.mutable_execute()->mutable_inputs(0)->mutable_tensor()->set_data(
      std::string(1 << 20, '\0'));
  return request;
}

TEST(Stream, RunsRequestsInOrderWhereverEachRuns) {
  const Server server;
  const Session session = Must(server.client().OpenSession());
  const RemoteTensor x = Must(session.Upload(MakeTensor(DType::kInt64, {0}), "x"));
  const v1::Graph graph = Must(ParseGraph(R"(inputs: ["x", "ballast"] outputs: "y"
      nodes { op: "add" inputs { name: "x" } inputs { scalar { int_value: 1 } } outputs: "y" })"));
  const std::string id = Must(session.Run(graph, {x, 0})).graph_id;
  const Tensor ballast = Filled(100'000);  // Sends the request to a worker.
  const CallOptions options{.store_as = {"x"}, .inline_limit = 8};
  Pipeline pipeline = session.OpenPipeline();
  std::vector<Pipeline::Reply> replies;
  for (int i = 0; i < 1000; ++i) {
    replies.push_back(pipeline.Execute("add", {x, 1}, {}, options));
    replies.push_back(pipeline.Run(graph, {x, ballast}, options));
    replies.push_back(pipeline.RunById(id, {x, 0}, options));
  }
  for (size_t i = 0; i < replies.size(); ++i) {
    const Result result = Must(replies[i].get());
    ASSERT_EQ(result.stored.at(0).content.value().values<int64_t>()[0], i + 1);
    ASSERT_EQ(result.graph_id, i % 3 == 0 ? "" : id);
  }
}

TEST(Stream, GoesOnAfterAFailureAndSkipsWhatNeededIt) {
  const Server server;
  const Session session = Must(server.client().OpenSession());
  const RemoteTensor x = Must(session.Upload(Filled(8), "x"));
  const CallOptions dependent{.store_as = {"y"}, .release = {"x"}, .needs_previous = true};
  Pipeline pipeline = session.OpenPipeline();
  auto first = pipeline.Execute("add", {x, 1}, {}, {.needs_previous = true});
  auto failed = pipeline.Execute(std::string(20'000, 'z'), {x});
  auto skipped = pipeline.Execute("sin", {x}, {}, dependent);
  auto skipped_too = pipeline.Execute("sin", {x}, {}, dependent);
  auto independent = pipeline.Execute("add", {x, 2});
  auto last = pipeline.Execute("add", {x, 3}, {}, {.needs_previous = true});
  EXPECT_TRUE(Same(Must(first.get()).outputs[0], Filled(8, 2)));
  EXPECT_TRUE(Failed(failed.get().status(), kInvalidArgument, Reason::kUnknownOp, {"zzz..."}));
  EXPECT_TRUE(Failed(skipped.get().status(), kAborted, Reason::kSkipped, {}));
  EXPECT_TRUE(Failed(skipped_too.get().status(), kAborted, Reason::kSkipped, {}));
  EXPECT_TRUE(Same(Must(independent.get()).outputs[0], Filled(8, 3)));
  EXPECT_TRUE(Same(Must(last.get()).outputs[0], Filled(8, 4)));
  EXPECT_EQ(Must(session.List()).size(), 1);
}

TEST(Stream, AnswersAGeneratedStub) {
  const Server server;
  const auto stub = NewStub(server);
  grpc::ClientContext context;
  const auto stream = stub->Stream(&context);
  stream->Write({});
  stream->Write(
      FromText<v1::StreamRequest>("execute { op: 'exp' inputs { scalar { int_value: 0 } } options "
                                  "{ encoding: ENCODING_VALUES } }"));
  stream->WritesDone();
  v1::StreamResponse response;
  ASSERT_TRUE(stream->Read(&response));
  EXPECT_EQ(response.error().code(), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(response.error().reason(), v1::ERROR_REASON_MALFORMED);
  ASSERT_TRUE(stream->Read(&response));
  EXPECT_EQ(response.execute().outputs(0).values().floats(0), 1);
  EXPECT_FALSE(stream->Read(&response));
  EXPECT_TRUE(stream->Finish().ok());
}

TEST(Stream, KeepsATemporaryUntilTheRequestsThatUseItHaveRun) {
  const Server server({"--workers", "1"});
  const Session session = Must(server.client().OpenSession());
  std::optional<EndlessCall> in_the_way(std::in_place, server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  Pipeline pipeline = session.OpenPipeline();
  auto reply = pipeline.Execute("add", {Must(session.Upload(Filled(8 << 20))), 1});
  EXPECT_EQ(Must(session.List()).size(), 1);
  in_the_way.reset();
  EXPECT_EQ(Must(reply.get()).outputs[0].values<float>().back(), 2);
  EXPECT_TRUE(Must(session.List()).empty());
}

TEST(Stream, CancellingStopsTheWorkAndFailsTheReplies) {
  const Server server;
  const Program program = EndlessProgram();
  Pipeline pipeline = server.client().OpenPipeline();
  auto running = pipeline.Run(program.ToGraph(), program.inputs());
  auto next = pipeline.Execute("sin", {1});
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  pipeline.Cancel();
  EXPECT_EQ(running.get().status().code(), kCancelled);
  EXPECT_EQ(next.get().status().code(), kCancelled);
  EXPECT_EQ(pipeline.Execute("sin", {1}).get().status().code(), kCancelled);
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
}

TEST(Stream, AClientThatNeverReadsCostsBoundedMemoryAndStarvesNobody) {
  const Server server({"--workers", "1"});
  const size_t idle = server.ResidentBytes();
  const auto stub = NewStub(server);
  grpc::ClientContext context;
  const auto stream = stub->Stream(&context);
  const v1::StreamRequest request = LargeRequest();
  std::atomic<int> sent = 0;
  std::jthread sender([&] {
    while (sent < 2000 && stream->Write(request)) ++sent;
  });
  int seen = 0;
  ASSERT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    return std::exchange(seen, sent) == seen && seen > 0;
  }));
  EXPECT_LT(seen, 200);
  EXPECT_LT(server.MemoryUsed(), 4 << 20);
  EXPECT_TRUE(kSanitized || server.ResidentBytes() < idle + (64 << 20));
  EXPECT_EQ(server.client().CheckHealth(), absl::OkStatus());
  EXPECT_TRUE(server.client().Execute("sin", {Filled(16 << 20)}).ok());
  context.TryCancel();
  sender.join();
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
}

TEST(Stream, AClientThatWritesBeforeItReadsIsToldWhyItStopped) {
  const Server server({"--max-stall-time", "200ms"});
  const auto stub = NewStub(server);
  grpc::ClientContext context;
  const auto stream = stub->Stream(&context);
  const v1::StreamRequest request = LargeRequest();
  while (stream->Write(request)) {
  }
  for (v1::StreamResponse response; stream->Read(&response);) {
  }
  EXPECT_TRUE(Failed(FromGrpc(stream->Finish(), context), kCancelled, Reason::kUnspecified,
                     {"max-stall-time", "read while you write"}));
}

TEST(Stream, StreamsAreBounded) {
  const Server server({"--max-streams", "2"});
  const Session session = Must(server.client().OpenSession());
  std::vector<Pipeline> open;
  for (int i = 0; i < 2; ++i) {
    Must(open.emplace_back(session.OpenPipeline()).Execute("sin", {1}).get());
  }
  for (const absl::Status& status :
       {session.OpenPipeline().Execute("sin", {1}).get().status(),
        session.Upload(Filled(4)).status(), session.Download({"x"}).status()}) {
    EXPECT_TRUE(Failed(status, kResourceExhausted, Reason::kLimit, {"max-streams is 2"}));
  }
  EXPECT_TRUE(session.Execute("sin", {1}).ok());
  open.pop_back();
  EXPECT_TRUE(Eventually([&] { return session.Upload(Filled(4)).ok(); }));
}

TEST(Stream, ADrainAnswersTheRunningRequestAndNoLaterOne) {
  Server server({"--threads", "1", "--drain-time", "1h"});
  const Tensor x = Tensor::Of(std::vector<Complex128>(1 << 14, {0.5, 0.25}));
  Pipeline pipeline = server.client().OpenPipeline();
  auto running = pipeline.Run(Chain(x, "cos", 4000).ToGraph(), {x});
  auto later = pipeline.Execute("sin", {1});
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() > 0; }));
  server.Signal(SIGTERM);
  EXPECT_TRUE(running.get().ok());
  EXPECT_TRUE(Failed(later.get().status(), kUnavailable, Reason::kDraining, {}));
  EXPECT_EQ(server.ExitCode(), 0);
}

}  // namespace
}  // namespace tensord::testing
