// Graph mode on each device: it equals eager mode, whatever the planner does.
#include <thread>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;
using Name = Program::Name;

// Every value has one of a few shapes that broadcast together, or holds as many elements as one.
class RandomProgram {
 public:
  explicit RandomProgram(uint64_t seed) : random_(seed) {
    const Shape full = {Pick<int64_t>({1, 2, 5}), Pick<int64_t>({3, 16, 40}),
                        Pick<int64_t>({2, 32, 67})};
    shapes_ = {full, full, {full[2]}, {full[1], 1}, {full[0], 1, full[2]}, {}};
    dtypes_ = {kFloat32, kAllDTypes[random_() % kDTypeCount], kAllDTypes[random_() % kDTypeCount]};
    for (int i = 0; i < 3; ++i) {
      const Tensor input = NewTensor();
      values_.push_back({program_.Input(input), input.shape()});
    }
    scalar_input_ = program_.Input(0.25 * static_cast<double>(random_() % 9));
    for (uint64_t left = 3 + random_() % 14; left > 0; --left) values_.push_back(NewNode());
    program_.Output(values_.back().name);
    for (uint64_t left = random_() % 3; left > 0; --left) program_.Output(Pick(values_).name);
  }

  const Program& program() const { return program_; }

 private:
  struct Value {
    Name name;
    Shape shape;
  };

  template <class T>
  T Pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  // Mostly recent, so that chains are long enough to fuse.
  Value Earlier() { return random_() % 3 == 0 ? Pick(values_) : values_.back(); }

  Tensor NewTensor() {
    const DType dtype = Pick(dtypes_);
    const Shape shape = Pick(shapes_);
    return random_() % 4 == 0 ? RandomBits(dtype, shape, random_)
                              : RandomModerate(dtype, shape, random_);
  }

  Value NewNode() {
    const Value x = Earlier();
    const std::string binary = Pick<std::string>({"add", "multiply", "divide"});
    switch (random_() % 10) {
      case 0:
      case 1:
        return {
            program_.Add(Pick<std::string>({"sin", "cos", "exp", "tanh", "identity"}), {x.name}),
            x.shape};
      case 2:
        return {program_.Add("cast", {x.name}, {{"dtype", Pick(dtypes_)}}), x.shape};
      case 3:
        return {program_.Add("subtract", {Pick<Program::Use>({3, 0.5, scalar_input_}), x.name}),
                x.shape};
      case 4: {  // Work on another shape, between two reshapes.
        const Name flat = program_.Add("reshape", {x.name}, {{"shape", {1, -1}}});
        const Name sine = program_.Add("sin", {program_.Add("squeeze", {flat}, {{"axis", 0}})});
        return {program_.Add("reshape", {sine}, {{"shape", x.shape}}), x.shape};
      }
      case 5: {
        Shape repetitions = shapes_[0];
        for (size_t back = 1; back <= x.shape.size(); ++back) {
          repetitions[3 - back] /= x.shape[x.shape.size() - back];
        }
        return {program_.Add("tile", {x.name}, {{"repetitions", repetitions}}), shapes_[0]};
      }
      case 6: {
        const Tensor constant = NewTensor();
        return {program_.Add(binary, {x.name, program_.Add("cos", {constant})}),
                BroadcastShapes(x.shape, constant.shape()).value()};
      }
      default: {
        const Value y = Pick(values_);
        return {program_.Add(binary, {x.name, y.name}), BroadcastShapes(x.shape, y.shape).value()};
      }
    }
  }

  std::mt19937_64 random_;
  std::vector<Shape> shapes_;
  std::vector<DType> dtypes_;
  std::vector<Value> values_;
  Name scalar_input_{};
  Program program_;
};

using Graphs = DeviceTest;

TEST_P(Graphs, RandomGraphsEqualEager) {
  // Each new CUDA kernel has to be compiled.
  const uint64_t seeds = emulated() ? 20 : options_.device == "cuda" ? 40 : 400;
  for (uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RunBoth(RandomProgram(seed).program());
  }
}

TEST_P(Graphs, MoreInputsAndOpsThanOneKernelTakes) {
  Program program;
  Name sum = program.Input(RandomModerate(kFloat16, {300}, random_));
  for (int i = 0; i < 100; ++i) {
    sum = program.Add("add", {sum, program.Input(RandomModerate(kFloat16, {300}, random_))});
  }
  for (int i = 0; i < 150; ++i) sum = program.Add("multiply", {sum, 1.001});
  RunBoth(program);
}

TEST_P(Graphs, LongChainsOfFunctions) {
  for (const DType dtype : {kFloat16, kFloat32, kComplex64}) {
    RunBoth(Chain(RandomModerate(dtype, {301}, random_), "sin", 70));
  }
}

TEST_P(Graphs, AChainOf100000NodesRuns) {
  Program program;
  Name sum = program.Input(MakeTensor(kInt32, {0, 7}));
  for (int i = 0; i < 100'000; ++i) sum = program.Add("add", {sum, 1});
  EXPECT_TRUE(
      Same(program.RunAsGraph(client(), options_)[0], MakeTensor(kInt32, {100'000, 100'007})));
}

TEST_P(Graphs, NoOutputOrConstantIsWrittenOver) {
  const Tensor x = RandomModerate(kFloat32, {1000}, random_);
  Program program;
  const Name input = program.Input(x);
  const Name sine = program.Add("sin", {RandomModerate(kFloat32, {1000}, random_)});
  const Name sum = program.Add("add", {sine, input});
  for (const Name output : {program.Add("exp", {sum}), input, sum, sum}) program.Output(output);
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(Same(RunBoth(program)[1], x));
}

TEST_P(Graphs, APlanIsMadeOnceAndServesAnyScalar) {
  Program program;
  const Tensor x = MakeTensor(kInt8, {1, 2});
  program.Add("multiply", {program.Input(x), program.Input(0)});
  const Result first = Must(client().Run(program.ToGraph(), {x, 2}, options_));
  EXPECT_TRUE(first.stats.has_planned());
  EXPECT_EQ(first.stats.device(), options_.device == "cpu" ? "cpu" : "cuda:0");

  const Result again = Must(client().RunById(first.graph_id, {x, 3}, options_));
  EXPECT_FALSE(again.stats.has_planned());
  EXPECT_TRUE(Same(again.outputs[0], MakeTensor(kInt8, {3, 6})));
  EXPECT_TRUE(Failed(client().RunById(first.graph_id, {x, 300}, options_).status(),
                     absl::StatusCode::kInvalidArgument, Reason::kValue,
                     {"multiply", "300", "int8"}));

  // Another kind of scalar, or a tensor in its place, promotes differently.
  EXPECT_TRUE(Same(Must(client().RunById(first.graph_id, {x, 0.5}, options_)).outputs[0],
                   MakeTensor(kFloat64, {0.5, 1})));
  const Tensor three = MakeTensor(kInt64, {}, {3});
  EXPECT_TRUE(Same(Must(client().RunById(first.graph_id, {x, three}, options_)).outputs[0],
                   MakeTensor(kInt64, {3, 6})));
}

TEST_P(Graphs, ConcurrentCallsGetTheirOwnResults) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([this, caller] {
      for (int call = 0; call < 12; ++call) {
        const size_t count = size_t{3} << (call * 3 / 2);
        const Tensor x = Tensor::Of(std::vector<int32_t>(count, caller));
        const absl::StatusOr<Result> y = client().Execute("add", {x, 100 * call}, {}, options_);
        ASSERT_TRUE(y.ok()) << y.status();
        EXPECT_EQ(std::ranges::count(y->outputs[0].values<int32_t>(), caller + 100 * call), count);
      }
    });
  }
}

TEST_ON_EVERY_DEVICE(Graphs);

}  // namespace
}  // namespace tensord::testing
