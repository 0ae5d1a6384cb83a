// Sessions: opening and closing, leases, handles, names and their limits.
#include <csignal>
#include <map>
#include <thread>

#include "tests/support/calls.h"
#include "tests/support/reference.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;
using namespace std::chrono_literals;

const std::string kId = "0123456789abcdef";

absl::StatusOr<v1::OpenSessionResponse> Open(const Server& server, const std::string& id,
                                             const std::string& request) {
  grpc::ClientContext context;
  if (!id.empty()) context.AddMetadata("tensord-session", id);
  v1::OpenSessionResponse response;
  const grpc::Status status =
      NewStub(server)->OpenSession(&context, FromText<v1::OpenSessionRequest>(request), &response);
  if (!status.ok()) return FromGrpc(status, context);
  return response;
}

TEST(Sessions, AreOpenedOnceAndGetTheLeaseThatTheServerAllows) {
  const Server server({"--default-lease", "100", "--max-lease", "200"});
  const auto expect = [&](const std::string& request, int seconds, bool created) {
    const v1::OpenSessionResponse response = Must(Open(server, kId, request));
    EXPECT_EQ(response.session_id(), kId);
    EXPECT_EQ(response.lease().seconds(), seconds);
    EXPECT_EQ(response.created(), created);
  };
  expect("lease { seconds: 50 }", 50, true);
  EXPECT_EQ(Must(server.client().OpenSession({.id = kId, .must_exist = true})).lease(), 50s);
  expect("", 100, false);
  expect("lease { seconds: 150 }", 150, false);
  expect("", 150, false);
  expect("lease { seconds: 2 }", 150, false);
  expect("lease { seconds: 9223372036854775807 }", 200, false);

  const std::string chosen = Must(Open(server, "", "")).session_id();
  EXPECT_NE(chosen, Must(Open(server, "", "")).session_id());
  EXPECT_FALSE(Must(Open(server, chosen, "")).created());
  EXPECT_TRUE(Failed(Open(server, kId, "lease { nanos: -1 }").status(), kInvalidArgument,
                     Reason::kValue, {"negative"}));
  for (const size_t size : {15, 129}) {
    EXPECT_TRUE(Failed(Open(server, std::string(size, 'a'), "").status(), kInvalidArgument,
                       Reason::kMalformed, {"16 to 128"}));
  }
  EXPECT_EQ(ReasonOf(server.client().OpenSession({kId + "\n"}).status()), Reason::kMalformed);
}

TEST(Sessions, AreRenewedByTheLibraryAndExpireWithoutIt) {
  const Server server;
  std::optional<Session> session = Must(server.client().OpenSession({.id = kId, .lease = 2s}));
  Must(session->Upload(Filled(1 << 20), "x"));
  // Another, opened later with no less of a lease, shows when this one's would have ended.
  Must(Open(server, "", "lease { seconds: 3 }"));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tensord_sessions") < 2; }));
  EXPECT_TRUE(Same(Must(session->Download({"x"})), Filled(1 << 20)));

  session.reset();  // With an id of ours it is not closed, just as if we had been killed.
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  EXPECT_TRUE(Failed(server.client().OpenSession({.id = kId, .must_exist = true}).status(),
                     kNotFound, Reason::kSessionNotFound, {"lease"}));
}

TEST(Sessions, DoNotExpireDuringACall) {
  const Server server;
  const auto stub = NewStub(server);
  Must(Open(server, kId, "lease { seconds: 2 }"));
  InSession context(kId);
  const auto stream = stub->Stream(&context);
  v1::StreamResponse response;
  ASSERT_TRUE(stream->Write({}) && stream->Read(&response));
  Must(Open(server, "", "lease { seconds: 2 nanos: 300000000 }"));
  ASSERT_TRUE(Eventually([&] { return server.Metric("tensord_sessions") < 2; }));
  EXPECT_FALSE(Must(Open(server, kId, "lease { seconds: 1 }")).created());
  context.TryCancel();
  EXPECT_TRUE(Eventually([&] { return server.Metric("tensord_sessions") == 0; }));
}

TEST(Sessions, AreNotPinnedByACallThatSendsNothing) {
  const Server server({"--max-stall-time", "200ms"});
  const auto channel = server.NewChannel();
  Must(Open(server, kId, "lease { seconds: 1 }"));
  InSession context(kId);
  const auto silent = CallThatSendsNothing(*channel, context);
  EXPECT_TRUE(Eventually([&] { return server.Metric("tensord_sessions") == 0; }));
  EXPECT_TRUE(Failed(FromGrpc(silent->Finish(), context), kCancelled, Reason::kUnspecified,
                     {"did not send", "max-stall-time of 0.2 s"}));
}

TEST(Sessions, ThatAnotherClientHasUsedOutliveTheOneThatOpenedThem) {
  const Server server;
  std::optional<Session> first = Must(server.client().OpenSession());
  const Session second = Must(server.client().OpenSession({first->id()}));
  const RemoteTensor temporary = Must(second.Upload(Filled(8, 2)));
  Must(second.Upload(Filled(8, 3), "named"));
  Must(first->Upload(Filled(8)));
  first.reset();
  EXPECT_EQ(Must(second.List()).size(), 2);
  EXPECT_TRUE(Same(Must(second.Download(temporary)), Filled(8, 2)));
}

TEST(Sessions, ThatCloseDuringACallDoNotSeemToStoreItsResult) {
  const Server server({"--workers", "1"});
  const Session session = Must(server.client().OpenSession());
  std::optional<EndlessCall> in_the_way(std::in_place, server);
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= kEndlessBytes; }));
  Pipeline pipeline = session.OpenPipeline();
  auto reply = pipeline.Execute("tile", {1}, {{"repetitions", 4 << 20}}, {.store_as = {"x"}});
  ASSERT_TRUE(Eventually([&] { return server.Metric("tensord_queue_length") == 1; }));
  ASSERT_EQ(session.Close(), absl::OkStatus());
  in_the_way.reset();
  EXPECT_TRUE(Failed(reply.get().status(), kNotFound, Reason::kSessionNotFound, {"closed"}));
}

TEST(Sessions, RefuseAClientOrALeaseThatIsMalformed) {
  const Server server;
  for (const auto& [key, value] :
       {std::pair("tensord-client", "a.b"), {"tensord-lease", "-1"}, {"tensord-lease", "1h"}}) {
    InSession context(kId);
    context.AddMetadata(key, value);
    v1::OpenSessionResponse response;
    EXPECT_TRUE(Failed(FromGrpc(NewStub(server)->OpenSession(&context, {}, &response), context),
                       kInvalidArgument, Reason::kMalformed, {key, value}));
  }
}

TEST(Release, WaitsUntilTheRequestIsSureToRun) {
  const Server server({"--memory-limit", "16MiB"});
  const Session session = Must(server.client().OpenSession());
  const RemoteTensor x = Must(session.Upload(MakeTensor(DType::kUint8, {1, 2}), "x"));
  const CallOptions options{.release = {"x"}};
  for (const absl::Status& status :
       {session.Execute("sine", {x}, {}, options).status(),
        session.Execute("sin", {x}, {{"axis", 0}}, options).status(),
        session.Execute("add", {x, Filled(12)}, {}, options).status(),
        session.Execute("add", {x, 300}, {}, options).status(),
        session.Execute("pow", {MakeTensor(DType::kInt64, {1}), -1}, {}, options).status(),
        session.Execute("add", {x, RemoteTensor{"absent"}}, {}, options).status(),
        session.Execute("tile", {x}, {{"repetitions", 16 << 20}}, options).status()}) {
    EXPECT_FALSE(status.ok());
  }
  InSession context(session.id());
  v1::ExecuteResponse response;
  const auto unfit = FromText<v1::ExecuteRequest>(
      "op: 'add' inputs { name: 'x' } options { release: 'x' } "
      "inputs { tensor { dtype: DATA_TYPE_UINT8 values { ints: 300 } } }");
  EXPECT_EQ(ReasonOf(FromGrpc(NewStub(server)->Execute(&context, unfit, &response), context)),
            Reason::kValue);
  EXPECT_EQ(Must(session.List()).size(), 1);

  // An index is found to be wrong only by running.
  const Tensor indices = MakeTensor(DType::kInt64, {7});
  EXPECT_EQ(ReasonOf(session.Execute("take", {x, indices}, {}, options).status()), Reason::kIndex);
  EXPECT_TRUE(Must(session.List()).empty());
}

TEST(Sessions, AreNotFoundAfterARestart) {
  const Scratch folder;
  const Strings flags = {"--listen", "unix:" + folder / "socket", "--drain-time", "0"};
  Server first(flags);
  const Session session = Must(first.client().OpenSession());
  const RemoteTensor x = Must(session.Upload(Filled(8)));
  first.Signal(SIGTERM);
  first.ExitCode();
  const Server second(flags);
  ASSERT_TRUE(Eventually([&] { return session.CheckHealth().ok(); }));
  for (const absl::Status& status :
       {session.Execute("sin", {x}).status(), session.Download(x).status(),
        session.Upload(Filled(8)).status(), session.List().status()}) {
    EXPECT_TRUE(Failed(status, kNotFound, Reason::kSessionNotFound, {"restarted"}));
  }
  EXPECT_TRUE(session.Execute("sin", {1}).ok());
}

TEST(Handles, ReleaseTheirTensorsAndCloseTheirSession) {
  const Server server;
  std::optional<Session> session = Must(server.client().OpenSession());
  Must(session->Upload(Filled(1000), "named"));
  std::optional<RemoteTensor> x = Must(session->Upload(Filled(2000)));
  std::optional<RemoteTensor> y =
      Must(session->Execute("add", {*x, 1}, {}, {.store_as = {kTemporary}})).stored.at(0);
  std::optional<RemoteTensor> copy = y;
  x.reset();
  y.reset();
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 3000; }));  // With no further call.
  EXPECT_TRUE(Same(Must(session->Download(*copy)), Filled(2000, 2)));
  session.reset();
  EXPECT_EQ(server.Metric("tensord_sessions"), 1);
  copy.reset();
  EXPECT_EQ(server.Metric("tensord_sessions"), 0);
  EXPECT_EQ(server.MemoryUsed(), 0);
}

TEST(Handles, ThatHaveGoneMakeRoomForTheNextCall) {
  const Server server({"--memory-limit", "10MiB"});
  const Session session = Must(server.client().OpenSession());
  for (int i = 0; i < 20; ++i) {
    Must(session.Upload(Filled(8 << 20)));
    for (int again = 0; again < 2; ++again) {
      Must(session.Execute("tile", {Filled(4)}, {{"repetitions", 2 << 20}},
                           {.store_as = {kTemporary}}));
    }
  }
  EXPECT_TRUE(Must(session.List()).empty());
}

TEST(Names, AreChecked) {
  const Server server;
  const Session session = Must(server.client().OpenSession());
  const auto store_as = [&](const std::string& name) {
    return session.Execute("sin", {1}, {}, {.store_as = {name}}).status();
  };
  EXPECT_EQ(store_as(std::string(256, 'x')), absl::OkStatus());
  EXPECT_EQ(store_as("é \n\"/.."), absl::OkStatus());
  EXPECT_TRUE(
      Failed(store_as(std::string(257, 'x')), kResourceExhausted, Reason::kLimit, {"256", "257"}));
  EXPECT_TRUE(Failed(session.Upload(Filled(4), "").status(), kInvalidArgument, Reason::kMalformed,
                     {"name"}));
  for (const absl::Status& status :
       {store_as("shared/w"), session.Upload(Filled(4), "shared/w").status(),
        session.Release({"shared/w"}),
        session.Execute("sin", {1}, {}, {.release = {"shared/w"}}).status()}) {
    EXPECT_TRUE(Failed(status, kPermissionDenied, Reason::kReadOnly, {"shared/w"}));
  }
  EXPECT_TRUE(Failed(server.client().Execute("sin", {RemoteTensor{"shared/w"}}).status(), kNotFound,
                     Reason::kTensorNotFound, {"shared/w"}));
  const v1::Graph two = Must(ParseGraph("inputs: 'x' outputs: ['x', 'x']"));
  EXPECT_TRUE(Failed(session.Run(two, {1}, {.store_as = {"a", "a"}}).status(), kInvalidArgument,
                     Reason::kMalformed, {"twice"}));
}

// Does the same to the server and to a map, and compares every answer.
class Model {
 public:
  explicit Model(uint64_t seed) : random_(seed) {}

  void Step() {
    const std::string id = kId + std::to_string(random_() % (kSessions + 1));
    const auto found = sessions_.find(id);
    if (found == sessions_.end()) return Open(id);
    const Session& session = found->second.client;
    Tensors& tensors = found->second.tensors;
    switch (const uint64_t choice = random_() % 20; choice) {
      case 0:
        ASSERT_EQ(session.Close(), absl::OkStatus());
        ASSERT_EQ(ReasonOf(session.List().status()), Reason::kSessionNotFound);
        sessions_.erase(found);
        return;
      case 1:
      case 2: {
        const Strings names = {Name(), Name()};
        ASSERT_EQ(session.Release(names), absl::OkStatus());
        for (const std::string& name : names) tensors.erase(name);
        break;
      }
      default:
        choice < 8 ? Upload(session, tensors) : Compute(session, tensors, /*aliases=*/choice < 12);
    }
    Compare(session, tensors);
  }

 private:
  static constexpr size_t kSessions = 3;
  static constexpr size_t kTensors = 9;

  // Names that share a buffer share the pointer.
  using Elements = std::shared_ptr<const std::vector<int32_t>>;
  using Tensors = std::map<std::string, Elements>;
  struct Opened {
    Session client;
    Tensors tensors;
  };

  std::string Name() { return {static_cast<char>('a' + random_() % 6)}; }

  size_t Count() const {
    size_t count = 0;
    for (const auto& session : sessions_) count += session.second.tensors.size();
    return count;
  }

  void Open(const std::string& id) {
    const absl::StatusOr<Session> session = server_.client().OpenSession({id});
    if (sessions_.size() == kSessions) {
      ASSERT_TRUE(
          Failed(session.status(), kResourceExhausted, Reason::kLimit, {"max-sessions is 3"}));
    } else {
      sessions_.emplace(id, Opened{Must(session), {}});
    }
  }

  void ExpectStored(const absl::Status& status, Tensors& tensors, const std::string& name,
                    Elements elements) {
    if (!tensors.contains(name) && Count() == kTensors) {
      ASSERT_TRUE(Failed(status, kResourceExhausted, Reason::kLimit, {"max-tensors is 9"}));
    } else {
      ASSERT_EQ(status, absl::OkStatus());
      tensors[name] = std::move(elements);
    }
  }

  void Upload(const Session& session, Tensors& tensors) {
    const std::vector<int32_t> elements(random_() % 4 * 50, static_cast<int32_t>(random_() % 1000));
    const std::string name = Name();
    ExpectStored(session.Upload(Tensor::Of(elements), name).status(), tensors, name,
                 std::make_shared<std::vector<int32_t>>(elements));
  }

  void Compute(const Session& session, Tensors& tensors, bool aliases) {
    const RemoteTensor operand{Name()};
    CallOptions options{.store_as = {Name()}};
    while (random_() % 3 == 0) options.release.push_back(Name());
    const absl::Status status = (aliases ? session.Execute("identity", {operand}, {}, options)
                                         : session.Execute("add", {operand, 1}, {}, options))
                                    .status();
    Elements result = tensors.contains(operand.name) ? tensors[operand.name] : nullptr;
    if (result == nullptr) {
      ASSERT_TRUE(ReasonOf(status) == Reason::kTensorNotFound ||
                  (Count() == kTensors && ReasonOf(status) == Reason::kLimit));
      return;
    }
    for (const std::string& name : options.release) tensors.erase(name);
    if (!aliases) {
      auto sum = std::make_shared<std::vector<int32_t>>(*result);
      for (int32_t& element : *sum) ++element;
      result = sum;
    }
    ExpectStored(status, tensors, options.store_as[0], result);
  }

  void Compare(const Session& session, const Tensors& tensors) {
    const std::vector<RemoteTensor> listed = Must(session.List());
    ASSERT_EQ(listed.size(), tensors.size());
    for (const RemoteTensor& tensor : listed) {
      ASSERT_TRUE(Same(Must(session.Download(tensor)), Tensor::Of(*tensors.at(tensor.name))));
    }
    std::set<Elements> buffers;
    size_t bytes = 0;
    for (const auto& other : sessions_) {
      for (const auto& tensor : other.second.tensors) {
        bytes += buffers.insert(tensor.second).second ? 4 * tensor.second->size() : 0;
      }
    }
    ASSERT_TRUE(Eventually(
        [&] { return Must(session.GetServerInfo()).devices(0).memory_used() == bytes; }));
  }

  std::mt19937_64 random_;
  Server server_{
      {"--max-sessions", std::to_string(kSessions), "--max-tensors", std::to_string(kTensors)}};
  std::map<std::string, Opened> sessions_;
};

TEST(Sessions, BehaveAsAMapDoesUnderRandomOperations) {
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    Model model(seed);
    for (int step = 0; step < 600; ++step) {
      model.Step();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
  }
}

TEST(Sessions, MayBeSharedByThreads) {
  const Server server({"--threads", "16"});  // So that it has several polling threads.

  const Session session = Must(server.client().OpenSession());
  Must(session.Upload(Filled(80'000, 0), "x"));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&session, thread] {
      for (int i = 0; i < 200; ++i) {
        const CallOptions options{
            .store_as = {"x"}, .inline_limit = 80'000, .release = Strings(thread % 2, "x")};
        const absl::StatusOr<Result> result =
            session.Execute("add", {RemoteTensor{"x"}, 1}, {}, options);
        if (ReasonOf(result.status()) == Reason::kTensorNotFound) {  // Another has released it.
          Must(session.Upload(Filled(80'000, 0), "x"));
          continue;
        }
        const Tensor x = Must(result).stored[0].content.value();
        ASSERT_EQ(std::ranges::count(x.values<float>(), x.values<float>()[0]), 20'000)
            << "it changed during the op";
      }
    });
  }
  threads.clear();
  Must(session.Upload(Filled(4), "x"));
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 4; }));
}

}  // namespace
}  // namespace tensord::testing
