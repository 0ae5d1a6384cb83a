// A test that runs on every device: "cpu" with the processor's best instruction set, each of its
// other instruction sets by name, "emulator" and "gpu". Where there is no such device, it is
// skipped.
#pragma once

#include <optional>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "tests/support/program.h"
#include "tests/support/reference.h"
#include "tests/support/server.h"

namespace tensord::testing {

class DeviceTest : public ::testing::TestWithParam<std::string> {
 public:
  static Strings Targets() { return {"cpu", "emulator", "gpu"}; }
  static Strings TargetsAndInstructionSets();

 protected:
  void SetUp() override;
  // No test may leave memory in use.
  void TearDown() override;

  const Client& client() const { return server_->client(); }
  // Also where the emulator stands in for the machine's own GPU, as in a rehearsal.
  bool emulated() const { return emulated_; }

  // Runs in both modes, checks that they agree, and returns the outputs.
  std::vector<Tensor> RunBoth(const Program& program);
  // The same for a program of one op.
  Tensor Op(const std::string& op, const std::vector<Operand>& operands,
            const Attributes& attributes = {});

  std::optional<Server> server_;
  bool emulated_ = false;
  CallOptions options_;
  std::mt19937_64 random_{20240229};
};

}  // namespace tensord::testing

#define TEST_ON(Suite, targets)                                   \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(targets), \
                           [](const auto& info) { return info.param; })
#define TEST_ON_EVERY_DEVICE(Suite) TEST_ON(Suite, DeviceTest::TargetsAndInstructionSets())
