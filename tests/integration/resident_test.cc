// Ops on resident tensors, on every device.
#include <future>

#include "tests/support/calls.h"
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;
using enum DType;

class Residents : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) session_ = Must(client().OpenSession());
  }
  void TearDown() override {
    session_.reset();
    DeviceTest::TearDown();
  }

  std::string device() const { return options_.device == "cpu" ? "cpu" : "cuda:0"; }
  RemoteTensor Put(const std::string& name, const Tensor& x) {
    return Must(session_->Upload(x, name));
  }
  Tensor Get(const std::string& name) { return Must(session_->Download({name})); }
  size_t Resident() const {
    return static_cast<size_t>(server_->Metric("tensord_memory_used_bytes", "resident"));
  }

  std::optional<Session> session_;
};

TEST_P(Residents, EveryDTypeAndShapeComesBackAsItWent) {
  for (const DType dtype : kAllDTypes) {
    for (const Shape& shape : std::vector<Shape>{{}, {0, 3}, {7, 5}, {3, 100'003}}) {
      const Tensor x = RandomBits(dtype, shape, random_);
      const RemoteTensor stored = Put("x", x);
      EXPECT_EQ(stored.type, x.type());
      EXPECT_EQ(stored.device, device());
      EXPECT_TRUE(std::ranges::equal(Get("x").bytes(), x.bytes()));
      EXPECT_TRUE(std::ranges::equal(
          Must(session_->Execute("identity", {stored})).outputs[0].bytes(), x.bytes()));
    }
  }
}

TEST_P(Residents, GiveWhatTheSameTensorsGiveInline) {
  for (const Shape& shape : std::vector<Shape>{{}, {0}, {1000}}) {
    const Tensor a = RandomModerate(kFloat32, shape, random_);
    const Tensor b = RandomModerate(kFloat32, {}, random_);
    const Result stored =
        Must(session_->Execute("multiply", {Put("a", a), Put("b", b)}, {}, {.store_as = {"c"}}));
    EXPECT_TRUE(stored.outputs.empty());
    EXPECT_EQ(stored.stored.at(0).type, a.type());
    EXPECT_TRUE(Same(Get("c"), Must(client().Execute("multiply", {a, b})).outputs[0]));
    EXPECT_TRUE(Same(Get("a"), a));
  }
}

TEST_P(Residents, AGraphStoresSomeResultsAndReturnsOthers) {
  const Tensor x = Tensor::Of<float>({1, 2, 3});
  Program program;
  const Program::Name input = program.Input(Put("x", x));
  const Program::Name twice = program.Add("multiply", {input, 2});
  const Program::Name constant = program.Add("add", {x, 1});
  for (const Program::Name output :
       {twice, twice, input, constant, program.Input(7), program.Input(x)}) {
    program.Output(output);
  }
  const CallOptions options{.store_as = {"", "twice", "alias", "constant", "seven", "sent"},
                            .inline_limit = 8};
  for (int run = 0; run < 2; ++run) {
    const Result result = Must(session_->Run(program.ToGraph(), program.inputs(), options));
    EXPECT_TRUE(Same(result.outputs.at(0), Tensor::Of<float>({2, 4, 6})));
    EXPECT_FALSE(result.stored.at(0).content);
    EXPECT_TRUE(Same(result.stored.at(3).content.value(), MakeTensor(kInt64, {}, {7})));
    EXPECT_TRUE(Same(Get("twice"), result.outputs[0]));
    EXPECT_TRUE(Same(Get("alias"), x));
    EXPECT_TRUE(Same(Get("sent"), x));
    EXPECT_TRUE(Same(Get("constant"), Tensor::Of<float>({2, 3, 4})));
    // Every byte is counted, and the alias's only once.
    EXPECT_TRUE(Eventually([&] { return server_->MemoryUsed() == 4 * 12 + 8; }));
    // This may write over it, and must leave the graph's own constant alone.
    Must(session_->Execute("add", {RemoteTensor{"constant"}, 1}, {}, {.release = {"constant"}}));
  }
  EXPECT_EQ(Must(session_->Explain(program.ToGraph(), program.inputs())).outputs(0).shape(0), 3);
}

TEST_P(Residents, AReleasedOperandIsWrittenOverOnlyIfNothingElseHasIt) {
  const RemoteTensor x = Put("x", Filled(4000, 1));
  Must(session_->Execute("identity", {x}, {}, {.store_as = {"alias"}}));
  for (const float expected : {2, 3, 4}) {
    Must(session_->Execute("add", {x, 1}, {}, {.store_as = {"x"}, .release = {"x"}}));
    EXPECT_TRUE(Same(Get("x"), Filled(4000, expected)));
  }
  EXPECT_TRUE(Same(Get("alias"), Filled(4000, 1)));
}

TEST_P(Residents, AReleasedOperandLastsUntilItsKernelHasRun) {
  // It cannot be written over, so the call lets go of it while the kernel is still queued.
  const Result result = Must(session_->Execute("cast", {Put("x", Filled(4000, 3))},
                                               {{"dtype", kInt8}}, {.release = {"x"}}));
  EXPECT_TRUE(Same(result.outputs[0], Tensor::Of(std::vector<int8_t>(1000, 3))));
  EXPECT_EQ(Resident(), 0);
}

TEST_P(Residents, ARefusedRequestChangesNothing) {
  const RemoteTensor x = Put("x", Tensor::Of<uint8_t>({1, 2}));
  const std::vector<std::pair<std::string, std::vector<Operand>>> failures = {
      {"sine", {x}},                                 // Before the operands are looked at.
      {"add", {x, RemoteTensor{"missing"}}},         // Among them.
      {"add", {x, Tensor::Of<uint8_t>({1, 2, 3})}},  // In planning.
      {"add", {x, 300}},                             // In converting a scalar.
  };
  for (const auto& [op, operands] : failures) {
    Put("other", Filled(8));
    EXPECT_FALSE(
        session_->Execute(op, operands, {}, {.store_as = {"x"}, .release = {"other"}}).ok());
    EXPECT_EQ(Must(session_->List()).size(), 2);
    EXPECT_TRUE(Same(Get("x"), Tensor::Of<uint8_t>({1, 2})));
  }
  EXPECT_EQ(ReasonOf(session_->RunById("unknown", {x}, {.release = {"x"}}).status()),
            Reason::kGraphNotFound);
  EXPECT_EQ(Must(session_->List()).size(), 2);
}

TEST_P(Residents, ToDeviceMovesBetweenEveryPairOfDevices) {
  const v1::GetServerInfoResponse info = Must(client().GetServerInfo());
  for (const Shape& shape : std::vector<Shape>{{}, {0}, {5'000'001}}) {
    const Tensor x = RandomBits(kUint16, shape, random_);
    for (const v1::DeviceInfo& from : info.devices()) {
      const RemoteTensor source = Must(session_->Upload(x, "source", {from.name()}));
      for (const v1::DeviceInfo& to : info.devices()) {
        const Result moved = Must(session_->Execute("to_device", {source}, {{"device", to.name()}},
                                                    {.store_as = {"moved"}}));
        EXPECT_EQ(Must(session_->List()).front().device, to.name());
        EXPECT_TRUE(std::ranges::equal(Get("moved").bytes(), x.bytes()));
        EXPECT_EQ(Must(session_->Execute("identity", {moved.stored[0]})).stats.device(), to.name());
      }
    }
  }
}

TEST_P(Residents, AGraphTakesOverAnOperandThatItOnlyMoves) {
  const RemoteTensor there = Must(session_->Upload(Filled(4, 2), "there", {"cpu"}));
  const RemoteTensor here = Put("here", Filled(8, 3));
  Program program;
  program.Add("multiply", {program.Add("to_device", {program.Input(there)}), program.Input(here)});
  const Result result = Must(session_->Run(program.ToGraph(), program.inputs()));
  EXPECT_EQ(result.stats.device(), device());
  EXPECT_TRUE(Same(result.outputs[0], Filled(8, 6)));
}

TEST_P(Residents, OperandsOnAnotherDeviceAreRefusedNamingBoth) {
  const RemoteTensor here = Put("here", Filled(8));
  Program moving;
  moving.Add("to_device", {moving.Add("sin", {moving.Input(here)})}, {{"device", "cpu"}});
  const absl::Status in_a_graph = session_->Run(moving.ToGraph(), {here}).status();
  EXPECT_TRUE(Failed(session_->Execute("to_device", {here}, {{"device", "tpu"}}).status(),
                     kNotFound, Reason::kDeviceNotFound, {"tpu"}));
  EXPECT_EQ(in_a_graph.ok(), device() == "cpu");
  if (device() == "cpu") return;
  EXPECT_TRUE(
      Failed(in_a_graph, kInvalidArgument, Reason::kDeviceMismatch, {"runs on cuda:0", "to cpu"}));
  const RemoteTensor there = Must(session_->Upload(Filled(8), "there", {"cpu"}));
  EXPECT_TRUE(Failed(session_->Execute("add", {here, there}).status(), kInvalidArgument,
                     Reason::kDeviceMismatch,
                     {"\"there\" is on cpu", "\"here\" is on cuda:0", "to_device"}));
  EXPECT_TRUE(Failed(session_->Execute("sin", {here}, {}, {"cpu"}).status(), kInvalidArgument,
                     Reason::kDeviceMismatch, {"cuda:0", "cpu"}));
}

TEST_P(Residents, AnOpCompletesThoughItsOperandIsReleasedOrItsSessionClosed) {
  const Tensor x = Tensor::Of(std::vector<Complex128>(1 << 14, {0.5, 0.25}));
  const v1::Graph graph = Chain(x, "cos", 64 * 16).ToGraph();
  for (const bool close : {false, true}) {
    Put("x", x);
    Put("witness", Filled(4));
    // The witness goes when the op has taken its operands.
    auto running = std::async(std::launch::async, [&] {
      return session_->Run(graph, {RemoteTensor{"x"}}, {.release = {"witness"}});
    });
    ASSERT_TRUE(Eventually([&] { return Must(session_->List()).size() == 1; }));
    EXPECT_EQ(close ? session_->Close() : session_->Release({"x"}), absl::OkStatus());
    Must(client().Execute("add", {x, 1}));  // Would take the memory, if that were free.
    EXPECT_TRUE(Near(Must(running.get()).outputs[0], Numbers(1 << 14, 0.73908513321516064L), 8));
    EXPECT_TRUE(Eventually([&] { return server_->MemoryUsed() == 0; }));
  }
}

TEST_ON_EVERY_DEVICE(Residents);

}  // namespace
}  // namespace tensord::testing
