#include "tests/support/device_test.h"

#include "kernels/cpu/vector_kernels.h"

namespace tensord::testing {

Strings DeviceTest::TargetsAndInstructionSets() {
  Strings targets = Targets();
  const Strings best_first = cpu::InstructionSets();
  targets.insert(targets.end(), best_first.begin() + 1, best_first.end());
  return targets;
}

void DeviceTest::SetUp() {
  const bool on_cpu = GetParam() != "gpu" && GetParam() != "emulator";
  options_.device = on_cpu ? "cpu" : "cuda";
  const std::string instruction_set = GetParam() == "cpu" ? cpu::InstructionSets()[0] : GetParam();
  if (on_cpu) {
    server_.emplace(Strings{"--instruction-set", instruction_set});
  } else if (GetParam() == "emulator") {
    if (!EmulatorVariable()) GTEST_SKIP() << "built without the CUDA emulator";
    server_.emplace(Strings{}, Strings{*EmulatorVariable(), "CUDA_VISIBLE_DEVICES=0,1"});
  } else {
    // The tests share their compiled kernels, as the emulator does by itself.
    server_.emplace(Strings{}, Strings{"XDG_CACHE_HOME=" + (InstallFolder() / "cache").string()});
  }
  const v1::GetServerInfoResponse info = Must(client().GetServerInfo());
  if (GetParam() == "gpu" && info.devices_size() == 1) GTEST_SKIP() << "needs a GPU";
  ASSERT_EQ(info.default_device(), on_cpu ? "cpu" : "cuda:0");
  if (on_cpu) {
    ASSERT_NE(info.devices(0).description().find(instruction_set), std::string::npos);
  } else {
    emulated_ = info.devices(1).description().starts_with("Emulated");
  }
}

void DeviceTest::TearDown() {
  if (!server_ || IsSkipped() || HasFailure()) return;
  EXPECT_TRUE(Eventually([&] { return server_->MemoryUsed() == 0; }));
  const v1::GetServerInfoResponse info = Must(client().GetServerInfo());
  for (const v1::DeviceInfo& device : info.devices()) EXPECT_EQ(device.memory_used(), 0);
}

std::vector<Tensor> DeviceTest::RunBoth(const Program& program) {
  std::vector<Tensor> eager = program.RunEagerly(client(), options_);
  const std::vector<Tensor> graph = program.RunAsGraph(client(), options_);
  EXPECT_EQ(graph.size(), eager.size());
  for (size_t i = 0; i < eager.size(); ++i) {
    EXPECT_TRUE(Same(graph.at(i), eager[i])) << "the graph's output " << i << " is not eager's";
  }
  return eager;
}

Tensor DeviceTest::Op(const std::string& op, const std::vector<Operand>& operands,
                      const Attributes& attributes) {
  Program program;
  std::vector<Program::Use> uses;
  for (const Operand& operand : operands) uses.emplace_back(program.Input(operand));
  program.Add(op, uses, attributes);
  return RunBoth(program)[0];
}

}  // namespace tensord::testing
