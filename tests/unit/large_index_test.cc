// More than 2^31 elements. This calls the library, and so needs them in memory only once.
#include <algorithm>

#include <gtest/gtest.h>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/graph/execute.h"
#include "tests/support/common.h"

namespace tensord::testing {
namespace {

// Tiles seven int8 values and casts them to uint8, in one kernel.
void ExpectEveryElementIsRight(Device& device) {
  constexpr int64_t kRepetitions = ((int64_t{1} << 31) + 5) / 7;
  const Tensor x = Tensor::Of<int8_t>({-1, 2, 3, 4, 5, 6, 1});
  GraphChecker checker;
  ASSERT_TRUE(checker.AddInput("x").ok());
  ASSERT_TRUE(
      checker.AddNode("tile", {std::string_view("x")}, {{"repetitions", kRepetitions}}, {"t"})
          .ok());
  ASSERT_TRUE(
      checker.AddNode("cast", {std::string_view("t")}, {{"dtype", DType::kUint8}}, {"y"}).ok());
  ASSERT_TRUE(checker.AddOutput("y").ok());
  const Graph graph = Must(std::move(checker).Finish());
  const Plan plan = Must(MakePlan(graph, std::vector<InputType>{TensorInput{x.type()}}, device));
  Slots slots(plan.slots.size());
  slots[plan.inputs[0].slot] = x.buffer();
  const Execution run = Must(Execute(graph, plan, slots, std::vector<Destination>(1), {device}));
  const Tensor result(plan.outputs[0].type, run.outputs[0].on_host);

  const std::span<const uint8_t> y = result.values<uint8_t>();
  ASSERT_EQ(y.size(), (size_t{1} << 31) + 5);
  EXPECT_TRUE(std::ranges::equal(y.first(7), std::vector{255, 2, 3, 4, 5, 6, 1}));
  EXPECT_TRUE(std::equal(y.begin() + 7, y.end(), y.begin()));
  EXPECT_EQ(y.back(), 1);
}

TEST(LargeIndex, OnTheCpu) {
  if (kSanitized) GTEST_SKIP() << "too large for a sanitizer's shadow memory";
  ExpectEveryElementIsRight(*Must(cpu::OpenDevice({.threads = 2})));
}

// CTest runs this a second time with the emulator on the library path.
TEST(LargeIndex, OnCuda) {
  const auto devices = cuda::OpenDevices(size_t{4} << 30, 0);
  if (!devices.ok()) GTEST_SKIP() << "needs a GPU: " << devices.status().message();
  ExpectEveryElementIsRight(*devices->front());
}

}  // namespace
}  // namespace tensord::testing
