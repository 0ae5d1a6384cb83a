// The six founding ops, on their founding cases and at their edges.
#include <algorithm>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;

class Founding : public DeviceTest {
 protected:
  // The op gives `shape`, and leaves every bit as it was.
  void ExpectRelabels(const std::string& op, const Tensor& x, const Attributes& attributes,
                      const Shape& shape) {
    Program program;
    program.Add(op, {program.Input(x)}, attributes);
    for (const Tensor& y :
         {program.RunEagerly(client(), options_)[0], program.RunAsGraph(client(), options_)[0]}) {
      EXPECT_EQ(ToString(y.type()), ToString(TensorType{x.dtype(), shape})) << op;
      EXPECT_TRUE(std::ranges::equal(y.bytes(), x.bytes())) << op << " of " << ToString(x.type());
    }
    EXPECT_EQ(Must(client().Explain(program.ToGraph(), {x}, options_)).steps_size(), 0) << op;
  }

  Tensor Bits(DType dtype, const Shape& shape) { return RandomBits(dtype, shape, random_); }
};

Tensor ReferenceTile(const Tensor& x, Shape repetitions) {
  Shape from = x.shape();
  from.insert(from.begin(), std::max(repetitions.size(), from.size()) - from.size(), 1);
  repetitions.insert(repetitions.begin(), from.size() - repetitions.size(), 1);
  Shape to = from;
  for (size_t axis = 0; axis < to.size(); ++axis) to[axis] *= repetitions[axis];
  const Numbers source = ValuesOf(x);
  Numbers values;
  for (int64_t i = 0; i < ElementCount(to); ++i) {
    int64_t index = 0;
    int64_t stride = 1;
    for (int64_t rest = i, axis = std::ssize(to) - 1; axis >= 0; rest /= to[axis--]) {
      index += rest % to[axis] % from[axis] * stride;
      stride *= from[axis];
    }
    values.push_back(source[index]);
  }
  return MakeTensor(x.dtype(), to, values);
}

TEST_P(Founding, IdentityKeepsEveryBit) {
  for (const DType dtype : kAllDTypes) {
    ExpectRelabels("identity", Bits(dtype, {3, 4, 5, 6}), {}, {3, 4, 5, 6});
  }
  ExpectRelabels("identity", Tensor::Of<Float16>({{0x7c01}, {0xfe55}}), {}, {2});  // NaN payloads.
}

TEST_P(Founding, Reshape) {
  for (const DType dtype : kAllDTypes) {
    for (const Shape& shape :
         std::vector<Shape>{{2, 6}, {6, 2}, {3, 4}, {4, 3}, {1, 12}, {12, 1}}) {
      ExpectRelabels("reshape", Bits(dtype, {12}), {{"shape", shape}}, shape);
    }
  }
  ExpectRelabels("reshape", Bits(kInt8, {3, 4}), {{"shape", {2, -1, 3}}}, {2, 2, 3});
  ExpectRelabels("reshape", Bits(kInt8, {3, 4}), {{"shape", -1}}, {12});
  ExpectRelabels("reshape", Bits(kInt8, {1, 1}), {{"shape", Ints{}}}, {});
  ExpectRelabels("reshape", Bits(kInt8, {}), {{"shape", Ints(32, 1)}}, Shape(32, 1));
}

TEST_P(Founding, ZeroIsARealExtent) {
  Program program;
  const auto x = program.Input(Bits(kFloat32, {0, 4}));
  const auto first = program.Add("reshape", {x}, {{"shape", {2, -1}}});
  program.Output(first);
  program.Output(program.Add("reshape", {first}, {{"shape", {5, 0}}}));
  const std::vector<Tensor> outputs = RunBoth(program);
  EXPECT_EQ(outputs[0].shape(), (Shape{2, 0}));
  EXPECT_EQ(outputs[1].shape(), (Shape{5, 0}));
}

TEST_P(Founding, Squeeze) {
  for (const DType dtype : kAllDTypes) {
    ExpectRelabels("squeeze", Bits(dtype, {1, 16, 1, 1}), {}, {16});
  }
  const Tensor x = Bits(kFloat32, {1, 2, 1});
  ExpectRelabels("squeeze", x, {{"axis", -1}}, {1, 2});
  ExpectRelabels("squeeze", x, {{"axis", {2, 0}}}, {2});
  ExpectRelabels("squeeze", x, {{"axis", Ints{}}}, {1, 2, 1});
  ExpectRelabels("squeeze", Bits(kFloat32, {1, 0, 1}), {}, {0});
  ExpectRelabels("squeeze", Bits(kFloat32, {}), {}, {});
}

TEST_P(Founding, Sin) {
  for (const auto& [dtype, ulps] : std::vector<std::pair<DType, int>>{{kFloat16, 1},
                                                                      {kBFloat16, 1},
                                                                      {kFloat32, 4},
                                                                      {kFloat64, 4},
                                                                      {kComplex64, 8},
                                                                      {kComplex128, 8}}) {
    const Tensor x = RandomModerate(dtype, {2, 3, 4, 4}, random_);
    Numbers exact = ValuesOf(x);
    for (Number& value : exact) value = std::sin(value);
    const Tensor y = Op("Sin", {x});
    EXPECT_EQ(y.type(), x.type());
    EXPECT_TRUE(Near(y, exact, ulps));
  }
}

TEST_P(Founding, CastToTheSameDType) {
  ExpectRelabels("cast", Bits(kFloat32, {2, 3, 4, 5}), {{"dtype", kFloat32}}, {2, 3, 4, 5});
}

TEST_P(Founding, TileOfAllOnesRunsNoKernel) {
  const Tensor x = Bits(kFloat32, {1, 448, 448});
  ExpectRelabels("tile", x, {{"repetitions", {1, 1, 1}}}, {1, 448, 448});
  ExpectRelabels("tile", x, {{"repetitions", {1, 1, 1, 1}}}, {1, 1, 448, 448});
  ExpectRelabels("tile", Bits(kFloat32, {3}), {{"repetitions", {1, 1}}}, {1, 3});
  ExpectRelabels("tile", Bits(kFloat32, {3}), {{"repetitions", Ints{}}}, {3});
}

TEST_P(Founding, TileInEveryDType) {
  for (const DType dtype : kAllDTypes) {
    const Tensor x = Bits(dtype, {3, 17});
    EXPECT_TRUE(Same(Op("tile", {x}, {{"repetitions", {2, 3}}}), ReferenceTile(x, {2, 3})));
  }
}

TEST_P(Founding, TileInEveryArrangement) {
  for (const auto& [shape, repetitions] : std::vector<std::pair<Shape, Shape>>{
           {{2, 8}, {3}},
           {{5}, {2, 1, 3}},
           {{}, {7}},
           {{4, 1}, {1, 1000}},
           {{2, 3}, {0, 2}},
           {{0, 3}, {2, 2}},
           {{1, 130, 260}, {3, 2, 2}},
           {Shape(8, 2), Shape(8, 2)},
       }) {
    const Tensor x = Bits(kInt32, shape);
    EXPECT_TRUE(
        Same(Op("tile", {x}, {{"repetitions", repetitions}}), ReferenceTile(x, repetitions)))
        << ToString(shape) << " by " << ToString(repetitions);
  }
}

TEST_P(Founding, TakeEmptyAndRankZeroTensorsInEveryDType) {
  const std::map<std::string, Attributes> ops = {
      {"identity", {}}, {"reshape", {{"shape", -1}}},    {"squeeze", {}},
      {"sin", {}},      {"cast", {{"dtype", kFloat64}}}, {"tile", {{"repetitions", 1}}}};
  for (const auto& [op, attributes] : ops) {
    for (const DType dtype : kAllDTypes) {
      const Tensor none = Op(op, {Bits(dtype, {0, 3})}, attributes);
      const Tensor one = Op(op, {Bits(dtype, {})}, attributes);
      EXPECT_EQ(none.type().count(), 0) << op;
      EXPECT_EQ(one.type().count(), 1) << op;
      EXPECT_EQ(one.dtype(), none.dtype()) << op;
    }
  }
}

TEST_ON_EVERY_DEVICE(Founding);

}  // namespace
}  // namespace tensord::testing
