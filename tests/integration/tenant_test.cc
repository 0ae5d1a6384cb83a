// What tenants can and cannot do to each other.
#include <list>

#include <grpcpp/impl/client_unary_call.h>

#include "tests/support/calls.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;

const std::string kRed = "red-token-0123456789";
const std::string kRedsOther = "red-token-9876543210";
const std::string kBlue = "blue-token-0123456789";
const std::string kId = "the-same-session-id";

class Tenants : public ::testing::Test {
 protected:
  void Start(Strings flags = {}) {
    flags.push_back("--tokens=" + folder_.Write("tokens", "red " + kRed + "\nred " + kRedsOther +
                                                              "\nblue " + kBlue));
    server_.emplace(flags);
  }
  Client As(const std::string& token) const { return Client(server_->address(), {token}); }

  Scratch folder_;
  std::optional<Server> server_;
};

TEST_F(Tenants, EveryCallButHealthNeedsAToken) {
  Start();
  const auto channel = server_->NewChannel();
  const auto* service = v1::Options::descriptor()->file()->service(0);
  for (const std::string& header :
       Strings{"", "Bearer", kRed, "Basic " + kRed, "Bearer " + kRed + "0",
               "Bearer " + kRed.substr(0, 19)}) {
    for (int i = 0; i < service->method_count(); ++i) {
      grpc::ClientContext context;
      if (!header.empty()) context.AddMetadata("authorization", header);
      const std::string path =
          "/" + std::string(service->full_name()) + "/" + std::string(service->method(i)->name());
      v1::ReleaseResponse response;
      const grpc::Status status = grpc::internal::BlockingUnaryCall(
          channel.get(), {path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC}, &context,
          v1::ReleaseRequest(), &response);
      EXPECT_TRUE(
          Failed(FromGrpc(status, context), kUnauthenticated, Reason::kCredentials, {"token"}))
          << path;
    }
  }
  EXPECT_EQ(server_->client().CheckHealth(), absl::OkStatus());
  EXPECT_TRUE(As(kRed).Execute("sin", {1}).ok());
  EXPECT_EQ(ReasonOf(As("two\nlines").Execute("sin", {1}).status()), Reason::kCredentials);
}

TEST_F(Tenants, CannotSeeUseOrReleaseEachOthersSessions) {
  Start();
  const Session red = Must(As(kRed).OpenSession({kId}));
  const RemoteTensor secret = Must(red.Upload(Filled(8, 42), "x"));
  EXPECT_EQ(ReasonOf(As(kBlue).OpenSession({.id = kId, .must_exist = true}).status()),
            Reason::kSessionNotFound);

  const Session blue = Must(As(kBlue).OpenSession({kId}));
  EXPECT_TRUE(Must(blue.List()).empty());
  EXPECT_EQ(ReasonOf(blue.Download(secret).status()), Reason::kTensorNotFound);
  EXPECT_EQ(ReasonOf(blue.Execute("sin", {secret}, {}, {.release = {"x"}}).status()),
            Reason::kTensorNotFound);
  EXPECT_EQ(ReasonOf(blue.OpenPipeline().Execute("sin", {secret}).get().status()),
            Reason::kTensorNotFound);
  Must(blue.Upload(Filled(8, 0), "x"));
  EXPECT_EQ(blue.Release({"x"}), absl::OkStatus());
  EXPECT_EQ(blue.Close(), absl::OkStatus());

  // A tenant's second token is as good as its first.
  EXPECT_TRUE(Same(Must(Must(As(kRedsOther).OpenSession({kId})).Download(secret)), Filled(8, 42)));
}

TEST_F(Tenants, CannotUseOrDetectEachOthersGraphs) {
  Start();
  const v1::Graph graph = Chain(Filled(8), "sin", 3).ToGraph();
  const std::string id = Must(As(kRed).Run(graph, {1})).graph_id;
  EXPECT_FALSE(Must(As(kRed).RunById(id, {1})).stats.has_planned());
  EXPECT_EQ(ReasonOf(As(kBlue).RunById(id, {1}).status()), Reason::kGraphNotFound);
  EXPECT_TRUE(Must(As(kBlue).Run(graph, {1})).stats.has_planned());
}

TEST_F(Tenants, CannotReadWhatAnotherLeftInMemory) {
  Start();
  const Session blue = Must(As(kBlue).OpenSession());
  const auto stub = NewStub(*server_);
  for (const size_t bytes : {64, 4000, 4 << 20}) {
    Must(As(kRed).Execute("identity", {Filled(bytes, 42)}));
    // Each of these gets the same block, and leaves some of it unwritten.
    InSession context(blue.id());
    context.AddMetadata("authorization", "bearer " + kBlue);
    v1::UploadResponse response;
    const auto writer = stub->Upload(&context, &response);
    writer->Write(FromText<v1::UploadRequest>(
        "chunk: 'x' header { name: 'x' tensor { dtype: DATA_TYPE_UINT8 shape: " +
        std::to_string(bytes) + " } }"));
    writer->WritesDone();
    EXPECT_EQ(writer->Finish().error_code(), grpc::INVALID_ARGUMENT);
    EXPECT_FALSE(blue.Execute("identity", {Filled(bytes).type()}, {}, {.store_as = {"x"}}).ok());
    EXPECT_TRUE(Must(blue.List()).empty());
    const RemoteTensor shorter = Must(blue.Upload(Filled(bytes - 4, 0)));
    EXPECT_TRUE(
        std::ranges::equal(Must(blue.Download(shorter)).bytes(), Filled(bytes - 4, 0).bytes()));
  }
  // A run that is stopped has written only part of its result.
  const Program program = EndlessProgram();
  EXPECT_FALSE(blue.Run(program.ToGraph(), program.inputs(),
                        {.timeout = std::chrono::milliseconds(500), .store_as = {"x"}})
                   .ok());
  EXPECT_TRUE(Eventually([&] { return server_->Metric("tensord_running_calls") == 0; }));
  EXPECT_TRUE(Must(blue.List()).empty());
}

TEST_F(Tenants, EachHasItsOwnBudgetAndCounts) {
  Start({"--tenant-memory-limit=10MiB", "--max-sessions=1", "--max-tensors=1", "--max-streams=2"});
  const Session red = Must(As(kRed).OpenSession());
  Must(red.Upload(Filled(8 << 20), "x"));
  EXPECT_TRUE(Failed(red.Execute("sin", {RemoteTensor{"x"}}).status(), kResourceExhausted,
                     Reason::kOutOfMemory, {"tenant-memory-limit is 10 MiB"}));
  EXPECT_EQ(ReasonOf(As(kRedsOther).OpenSession().status()), Reason::kLimit);
  const Session blue = Must(As(kBlue).OpenSession());
  EXPECT_TRUE(blue.Upload(Filled(8 << 20), "x").ok());
  EXPECT_NEAR(server_->Metric("tensord_tenant_memory_bytes", "blue"), 8 << 20, 1 << 10);
}

TEST_F(Tenants, OneThatNeedsAllItsMemoryEmptiesOnlyItsOwnCaches) {
  Start({"--tenant-memory-limit=1MiB"});
  const v1::Graph graph = Chain(Filled(8), "sin", 3).ToGraph();
  const std::string id = Must(As(kRed).Run(graph, {1})).graph_id;
  const Session blue = Must(As(kBlue).OpenSession());
  Must(blue.Run(graph, {1}));
  Must(blue.Upload(Filled((1 << 20) - 128), "x"));
  EXPECT_EQ(ReasonOf(blue.RunById(id, {1}).status()), Reason::kGraphNotFound);
  EXPECT_TRUE(As(kRed).RunById(id, {1}).ok());
}

TEST_F(Tenants, OneThatFloodsTheServerDoesNotKeepAnotherWaiting) {
  Start({"--workers=2", "--max-queue-length=4"});
  std::list<EndlessCall> flood;
  for (int i = 0; i < 6; ++i) {
    flood.emplace_back(*server_, kRed);
    ASSERT_TRUE(Eventually([&] {
      return server_->MemoryUsed() >= std::min(i + 1, 2) * kEndlessBytes &&
             server_->Metric("tensord_queue_length") == std::max(i - 1, 0);
    }));
  }
  EXPECT_EQ(ReasonOf(As(kRed).Execute("sin", {Filled(16 << 20)}).status()), Reason::kOverloaded);
  EXPECT_TRUE(
      As(kBlue).Execute("sin", {Filled(16 << 20)}, {}, {.timeout = std::chrono::seconds(60)}).ok());
}

TEST_F(Tenants, OneThatFillsMemoryLeavesAnotherItsShare) {
  Start({"--memory-limit=128MiB"});
  EXPECT_EQ(Must(As(kBlue).GetServerInfo()).devices(0).memory_share(), 32 << 20);
  const Session red = Must(As(kRed).OpenSession());
  std::vector<RemoteTensor> hoard;
  absl::StatusOr<RemoteTensor> next;
  while ((next = red.Upload(Filled((1 << 20) - 64))).ok()) hoard.push_back(*next);
  EXPECT_EQ(hoard.size(), 96);
  EXPECT_TRUE(Failed(next.status(), kResourceExhausted, Reason::kOutOfMemory,
                     {"32 MiB is kept free for the other tenants"}));
  EXPECT_TRUE(As(kBlue).Execute("sin", {Filled(15 << 20)}).ok());
  EXPECT_TRUE(Must(As(kBlue).OpenSession()).Upload(Filled(30 << 20)).ok());
}

TEST_F(Tenants, OneThatUploadsSlowlyAndQueuesMuchKeepsNobodyWaiting) {
  Start({"--memory-limit=512MiB", "--max-queue-time=1h"});
  const EndlessCall running(*server_, kRed);
  const Session red = Must(As(kRed).OpenSession());
  const auto stub = NewStub(*server_);
  InSession context(red.id());
  context.AddMetadata("authorization", "Bearer " + kRed);
  v1::UploadResponse response;
  const auto writer = stub->Upload(&context, &response);
  writer->Write(FromText<v1::UploadRequest>(
      "header { name: 'x' tensor { dtype: DATA_TYPE_UINT8 shape: [256, 1048576] } }"));
  ASSERT_TRUE(Eventually([&] { return server_->MemoryUsed() >= kEndlessBytes + (256 << 20); }));
  Pipeline pipeline = red.OpenPipeline();
  auto large = pipeline.Execute("tile", {Filled(4)}, {{"repetitions", 20 << 20}});
  ASSERT_TRUE(Eventually([&] { return server_->Metric("tensord_queue_length") == 1; }));

  EXPECT_TRUE(
      As(kBlue).Execute("sin", {Filled(60 << 20)}, {}, {.timeout = std::chrono::seconds(60)}).ok());
  context.TryCancel();
  EXPECT_TRUE(large.get().ok());
}

TEST_F(Tenants, OneAloneHasAllTheMemory) {
  const Strings alone = {
      "--tokens=" + folder_.Write("alone", "red " + kRed + "\nred " + kRedsOther),
      "--memory-limit=16MiB"};
  server_.emplace(alone);
  EXPECT_TRUE(Must(As(kRed).OpenSession()).Upload(Filled((16 << 20) - 128)).ok());
  Start({"--memory-limit=16MiB", "--tenants=1"});
  EXPECT_TRUE(Must(As(kRed).OpenSession()).Upload(Filled((16 << 20) - 128)).ok());
}

}  // namespace
}  // namespace tensord::testing
