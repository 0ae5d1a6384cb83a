// Choosing among GPUs, and what happens when one runs out of memory or dies.
#include <csignal>
#include <fstream>
#include <sstream>

#include <unistd.h>

#include "tests/support/calls.h"
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum absl::StatusCode;

const Tensor kPair = Tensor::Of<float>({1, 2});

void ExpectAdds(const Client& client, const std::string& device) {
  const Result result = Must(client.Execute("add", {kPair, 1}, {}, {device}));
  EXPECT_EQ(result.stats.device(), device);
  EXPECT_TRUE(Same(result.outputs[0], Tensor::Of<float>({2, 3})));
}

using Devices = DeviceTest;

TEST_P(Devices, EachThatIsListedCanBeChosen) {
  const v1::GetServerInfoResponse info = Must(client().GetServerInfo());
  for (const v1::DeviceInfo& device : info.devices()) ExpectAdds(client(), device.name());
  const std::string past_the_last = "cuda:" + std::to_string(info.devices_size() - 1);
  EXPECT_TRUE(Failed(client().Execute("sin", {kPair}, {}, {past_the_last}).status(), kNotFound,
                     Reason::kDeviceNotFound, {past_the_last, info.devices().rbegin()->name()}));
}

TEST_P(Devices, AGraphThatNeedsMoreMemoryThanThereIsFailsAlone) {
  // Each of the 20,000 temporaries is read by two kernels, which run far apart.
  Program program;
  const Program::Name x = program.Add("tile", {program.Input(kPair)}, {{"repetitions", 1 << 24}});
  std::vector<Program::Name> terms;
  for (int i = 0; i < 20'000; ++i) terms.push_back(program.Add("add", {x, i}));
  Program::Name total = x;
  for (const char* op : {"add", "multiply"}) {
    for (const Program::Name term : terms) total = program.Add(op, {total, term});
  }
  EXPECT_TRUE(Failed(client().Run(program.ToGraph(), {kPair}, options_).status(),
                     kResourceExhausted, Reason::kOutOfMemory, {"TiB", "memory-limit"}));
  EXPECT_TRUE(Same(Op("add", {1, 2}), MakeTensor(DType::kInt64, {}, {3})));
}

TEST_P(Devices, TheServerStopsCleanlyAfterUsingOne) {
  Op("sin", {kPair});
  server_->Signal(SIGTERM);
  EXPECT_EQ(server_->ExitCode(), 0);
  server_.reset();
}

TEST_ON_EVERY_DEVICE(Devices);

// Only the emulator can be made to fail, or tell what it ran.
class EmulatedGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!EmulatorVariable()) GTEST_SKIP() << "built without the CUDA emulator";
  }
  void TearDown() override { std::filesystem::remove(log_); }

  Server Start(const std::string& variable = "EMULATOR=1") {
    return Server({}, {*EmulatorVariable(), "EMULATOR_LAUNCH_LOG=" + log_, variable,
                       "CUDA_VISIBLE_DEVICES=0,1"});
  }

  // The GPU of each launch so far, a line each.
  std::string Launches() {
    std::ostringstream text;
    text << std::ifstream(log_).rdbuf();
    return text.str();
  }

  std::string log_ = ::testing::TempDir() + "launches-" + std::to_string(getpid());
};

TEST_F(EmulatedGpu, WorkRunsOnTheGpuThatWasAskedFor) {
  const Server server = Start();
  ExpectAdds(server.client(), "cuda:1");
  ExpectAdds(server.client(), "cpu");
  EXPECT_EQ(Must(server.client().Execute("add", {kPair, 1})).stats.device(), "cuda:0");
  EXPECT_EQ(Launches(), "1\n0\n");
}

TEST_F(EmulatedGpu, AFusedGraphIsOneLaunchAndConstantsAreFoldedOnce) {
  const Server server = Start();
  Program program;
  const Program::Name sine = program.Add("sin", {program.Input(kPair)});
  program.Add("tanh", {program.Add("multiply", {sine, program.Add("exp", {kPair})})});
  for (int run = 0; run < 3; ++run) program.RunAsGraph(server.client(), {});
  EXPECT_EQ(Launches(), "0\n0\n0\n0\n");
}

TEST_F(EmulatedGpu, MemoryThatOthersHoldFailsOnlyTheCallThatNeedsIt) {
  const Server server = Start("EMULATOR_FREE_BYTES=1000000");
  EXPECT_TRUE(Failed(server.client().Execute("tile", {kPair}, {{"repetitions", 1 << 20}}).status(),
                     kResourceExhausted, Reason::kOutOfMemory,
                     {"8 MiB", "CUDA_ERROR_OUT_OF_MEMORY"}));
  ExpectAdds(server.client(), "cuda:0");
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
}

TEST_F(EmulatedGpu, ADeadlineStopsAGraphBetweenKernels) {
  const Server server = Start();
  const Tensor x = Tensor::Of(std::vector<float>(1 << 14, 1));
  const Program program = Chain(x, "cos", 64 * 1500);
  Chain(x, "cos", 64).RunAsGraph(server.client(), {});  // Compiles the kernel.
  EXPECT_EQ(server.client()
                .Run(program.ToGraph(), {x}, {.timeout = std::chrono::seconds(1)})
                .status()
                .code(),
            kDeadlineExceeded);
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  EXPECT_LT(std::ranges::count(Launches(), '\n'), 1500);
}

TEST_F(EmulatedGpu, AStickyFaultEndsTheProcess) {
  Server server = Start("EMULATOR_FAULT_AT=2");
  ExpectAdds(server.client(), "cuda:0");
  // A call on the CPU, which the drain has to wait for.
  const auto stub = NewStub(server);
  const Session session = Must(server.client().OpenSession());
  InSession context(session.id());
  v1::UploadResponse response;
  const auto upload = stub->Upload(&context, &response);
  upload->Write(FromText<v1::UploadRequest>(
      "header { name: 'x' device: 'cpu' tensor { dtype: DATA_TYPE_INT8 shape: 4096 } }"));
  ASSERT_TRUE(Eventually([&] { return server.MemoryUsed() >= 4096; }));

  EXPECT_TRUE(Failed(server.client().Execute("add", {kPair, 1}).status(), kUnavailable,
                     Reason::kDeviceLost, {"CUDA_ERROR_ILLEGAL_ADDRESS"}));
  EXPECT_TRUE(
      Failed(server.client().CheckHealth(), kUnavailable, Reason::kDraining, {"NOT_SERVING"}));
  EXPECT_TRUE(server.Http("GET /healthz HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 503"));
  upload->Write(FromText<v1::UploadRequest>("chunk: '" + std::string(4096, 'x') + "'"));
  upload->WritesDone();
  EXPECT_TRUE(upload->Finish().ok());
  EXPECT_EQ(server.ExitCode(), 1);
}

TEST_F(EmulatedGpu, ADriverWithNoGpuLeavesTheCpu) {
  const Server server({}, {*EmulatorVariable(), kNoGpu});
  EXPECT_EQ(Must(server.client().GetServerInfo()).default_device(), "cpu");
  EXPECT_TRUE(Failed(server.client().Execute("sin", {kPair}, {}, {"cuda"}).status(), kNotFound,
                     Reason::kDeviceNotFound, {"CUDA_ERROR_NO_DEVICE"}));
}

}  // namespace
}  // namespace tensord::testing
