// Choosing among GPUs, compiling for them, and what happens when one is unfit, full or dead.
#include <csignal>
#include <future>

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "kernels/core/files.h"
#include "tests/support/calls.h"
#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using ::testing::HasSubstr;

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

TEST_ON(Devices, DeviceTest::Targets());

// Only the emulator can be made to fail, or tell what it ran.
class EmulatedGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!EmulatorVariable()) GTEST_SKIP() << "built without the CUDA emulator";
  }

  // A test's servers share their cache of kernels, and the emulator's logs.
  Server Start(Strings variables = {}, const Strings& flags = {}) {
    variables.insert(
        variables.end(),
        {*EmulatorVariable(), "CUDA_VISIBLE_DEVICES=0,1", "XDG_CACHE_HOME=" + folder_ / "cache",
         "EMULATOR_GATE=" + folder_ / "gate", "EMULATOR_LAUNCH_LOG=" + folder_ / "launches",
         "EMULATOR_SLOW_LOG=" + folder_ / "slow"});
    return Server(flags, variables);
  }

  // The GPU of each launch so far, a line each.
  std::string Launches() { return ReadFile(folder_ / "launches").value_or(""); }

  // How many of the emulator's slow calls of this name have begun.
  int Begun(const std::string& call) {
    const Strings calls = absl::StrSplit(ReadFile(folder_ / "slow").value_or(""), '\n');
    return std::ranges::count(calls, call);
  }
  void HoldSlowCalls() { folder_.Write("gate", ""); }
  void LetSlowCallsEnd() { fs::remove(folder_ / "gate"); }

  int CompiledFor(const Server& server, const std::string& device) {
    const int before = Begun("compile");
    ExpectAdds(server.client(), device);
    return Begun("compile") - before;
  }

  fs::path Cache() { return folder_ / "cache/tensord/kernels"; }
  std::vector<fs::path> CachedFiles() {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(Cache())) {
      if (entry.is_regular_file()) files.push_back(entry);
    }
    return files;
  }

  Scratch folder_;
};

bool Logs(const Server& server, const std::string& text) {
  return Eventually([&] { return server.Log().find(text) != std::string::npos; });
}

// A kernel for each op.
Program Apart(const Strings& ops) {
  Program program;
  const Program::Name x = program.Input(kPair);
  for (const std::string& op : ops) program.Output(program.Add(op, {x}));
  return program;
}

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
  const Server server = Start({"EMULATOR_FREE_BYTES=1000000"});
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
  Server server = Start({"EMULATOR_FAULT_AT=2"});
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

TEST_F(EmulatedGpu, BeingEndedByMpsIsFatalToo) {
  Server server = Start({"EMULATOR_FAULT_AT=1", "EMULATOR_FAULT=810"});
  EXPECT_TRUE(Failed(server.client().Execute("add", {kPair, 1}).status(), kUnavailable,
                     Reason::kDeviceLost, {"CUDA_ERROR_MPS_CLIENT_TERMINATED"}));
  EXPECT_EQ(server.ExitCode(), 1);
}

TEST_F(EmulatedGpu, OneThatCannotBeUsedIsLeftOutWithTheCause) {
  struct Case {
    std::string variable, cause, preferred;
  };
  for (const auto& [variable, cause, preferred] : std::vector<Case>{
           {"EMULATOR_ARCHITECTURE=37", "it is sm_37, and this NVRTC compiles for sm_", "cuda:1"},
           {"EMULATOR_ARCHITECTURE=990", "it is sm_990", "cuda:1"},
           {"EMULATOR_POOLS=0", "no memory pools", "cuda:1"},
           {"EMULATOR_COMPUTE_MODE=2", "Prohibited", "cuda:1"},
           {"EMULATOR_NO_BUILTINS=1", "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE", "cpu"},
           {"EMULATOR_VERSION=11080", "the NVIDIA driver is for CUDA 11.8", "cpu"}}) {
    const Server server = Start({variable});
    EXPECT_EQ(Must(server.client().Execute("add", {kPair, 1})).stats.device(), preferred);
    for (const char* name : {"cuda", "cuda:0"}) {
      EXPECT_TRUE(Failed(server.client().Execute("sin", {kPair}, {}, {name}).status(), kNotFound,
                         Reason::kDeviceNotFound, {cause, preferred}));
    }
    EXPECT_TRUE(Logs(server, cause)) << cause;
  }
}

TEST_F(EmulatedGpu, ANewMinorArchitectureRunsAnOlderOnesCode) {
  const Server server = Start({"EMULATOR_ARCHITECTURE=95"});
  EXPECT_THAT(Must(server.client().GetServerInfo()).devices(1).description(), HasSubstr("sm_90"));
  ExpectAdds(server.client(), "cuda:0");
}

TEST_F(EmulatedGpu, FreeingPinnedMemoryHoldsUpNoCallAndSparesSmallBlocks) {
  const Server server = Start({}, {"--memory-limit=64MiB"});
  const auto tile = [&](int mebibytes) {
    Must(server.client().Execute("tile", {kPair}, {{"repetitions", mebibytes << 17}}));
  };
  ExpectAdds(server.client(), "cuda:0");
  tile(2);
  HoldSlowCalls();
  ASSERT_TRUE(Eventually([&] { return Begun("unpin") == 1; }));  // Once the server is idle.
  auto health = std::async([&] { return server.Http("GET /healthz HTTP/1.1\r\n\r\n"); });
  EXPECT_EQ(health.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  const int pinned = Begun("pin");
  EXPECT_TRUE(
      server.client().Execute("add", {kPair, 1}, {}, {.timeout = std::chrono::minutes(1)}).ok());
  EXPECT_EQ(Begun("pin"), pinned);
  LetSlowCallsEnd();
  EXPECT_THAT(health.get(), HasSubstr("200"));
}

TEST_F(EmulatedGpu, KernelsCompileSideBySideAndEachOnce) {
  const Server server = Start({}, {"--threads=3"});
  ExpectAdds(server.client(), "cuda:0");
  const Program program = Apart({"sin", "cos", "exp"});
  const int before = Begun("compile");
  HoldSlowCalls();
  const auto run = [&] { return program.RunAsGraph(server.client(), {}); };
  std::array calls = {std::async(run), std::async(run)};
  EXPECT_TRUE(Eventually([&] { return Begun("compile") >= before + 2; }));
  LetSlowCallsEnd();
  for (auto& call : calls) EXPECT_EQ(call.get().size(), 3);
  EXPECT_EQ(Begun("compile"), before + 3);
}

TEST_F(EmulatedGpu, ACallThatEndsLeavesItsCompilingAndLosesNoneOfIt) {
  const Server server = Start({}, {"--threads=1"});
  ExpectAdds(server.client(), "cuda:0");
  const int before = Begun("compile");
  HoldSlowCalls();
  EXPECT_TRUE(Eventually([&] {
    const auto result = server.client().Run(Apart({"sin", "cos", "exp"}).ToGraph(), {kPair},
                                            {.timeout = std::chrono::milliseconds(200)});
    return result.status().code() == kDeadlineExceeded && Begun("compile") > before;
  }));
  EXPECT_TRUE(Eventually([&] { return server.MemoryUsed() == 0; }));
  ExpectAdds(server.client(), "cuda:0");
  LetSlowCallsEnd();
  // The one thread would come to the cosine before the second of these.
  Apart({"sin", "tanh", "negative"}).RunAsGraph(server.client(), {});
  EXPECT_EQ(Begun("compile"), before + 3);
}

TEST_F(EmulatedGpu, KernelsAreKeptForOtherServersByArchitecture) {
  const Server first = Start();
  EXPECT_EQ(CompiledFor(first, "cuda:0"), 1);
  const Server second = Start();
  EXPECT_EQ(CompiledFor(second, "cuda:0"), 0);
  EXPECT_EQ(CompiledFor(second, "cuda:1"), 1);
  EXPECT_EQ(CompiledFor(first, "cuda:1"), 0);
  EXPECT_EQ(fs::status(Cache()).permissions(), fs::perms::owner_all);
}

TEST_F(EmulatedGpu, AKeptKernelIsNotUsedWithAnotherNvrtc) {
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  const fs::path copy = folder_ / "emulator";
  fs::create_directory(copy);
  for (const auto& file : fs::directory_iterator(InstallFolder() / "emulator")) {
    if (file.is_regular_file()) fs::copy(file, copy);
  }
  const Server updated(
      {}, {"LD_LIBRARY_PATH=" + copy.string(), "CUDA_VISIBLE_DEVICES=0",
           "XDG_CACHE_HOME=" + folder_ / "cache", "EMULATOR_SLOW_LOG=" + folder_ / "slow"});
  EXPECT_EQ(CompiledFor(updated, "cuda:0"), 1);
}

TEST_F(EmulatedGpu, ADamagedOrMisplacedKernelIsCompiledAgain) {
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  const fs::path file = CachedFiles().at(0);
  for (const uintmax_t size : {fs::file_size(file) - 5, uintmax_t{0}}) {
    fs::resize_file(file, size);
    EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  }
  fs::remove(file);
  Must(Start().client().Execute("sin", {kPair}));
  fs::rename(CachedFiles().at(0), file);
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 0);
}

TEST_F(EmulatedGpu, TheKernelsThatWereUsedLongestAgoMakeRoom) {
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  const fs::path file = CachedFiles().at(0);
  const auto hours_ago = [](int hours) {
    return fs::file_time_type::clock::now() - std::chrono::hours(hours);
  };
  fs::last_write_time(file, hours_ago(9));
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 0);
  EXPECT_GT(fs::last_write_time(file), hours_ago(1));

  fs::remove(file);
  const fs::path subfolder = file.parent_path();
  for (const int age : {2, 1, 3}) {
    const fs::path other = folder_.Write(subfolder / std::to_string(age), "");
    fs::resize_file(other, 10 << 20);
    fs::last_write_time(other, hours_ago(age));
  }
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  EXPECT_THAT(CachedFiles(), ::testing::UnorderedElementsAre(file, subfolder / "1"));
}

TEST_F(EmulatedGpu, AFolderThatIsNotPrivateIsNotUsed) {
  const auto expect_unused = [&](const std::string& cause) {
    const Server server = Start();
    EXPECT_EQ(CompiledFor(server, "cuda:0"), 1) << cause;
    EXPECT_TRUE(Logs(server, cause)) << cause;
  };
  EXPECT_EQ(CompiledFor(Start(), "cuda:0"), 1);
  fs::permissions(Cache(), fs::perms::group_write, fs::perm_options::add);
  expect_unused("it is open to other users");
  fs::permissions(Cache(), fs::perms::owner_all);
  if (chown(Cache().c_str(), geteuid() + 1, -1) == 0) expect_unused("it is another user's");
  fs::remove_all(folder_ / "cache");
  folder_.Write("cache", "");
  expect_unused("Not a directory");
}

TEST_F(EmulatedGpu, ADriverWithNoGpuLeavesTheCpu) {
  const Server server({}, {*EmulatorVariable(), kNoGpu});
  EXPECT_EQ(Must(server.client().GetServerInfo()).default_device(), "cpu");
  EXPECT_TRUE(Failed(server.client().Execute("sin", {kPair}, {}, {"cuda"}).status(), kNotFound,
                     Reason::kDeviceNotFound, {"CUDA_ERROR_NO_DEVICE"}));
}

}  // namespace
}  // namespace tensord::testing
