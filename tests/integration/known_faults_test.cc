// Inputs on which other tensor libraries have given wrong results.
#include <functional>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;
using Name = Program::Name;

class KnownFaults : public DeviceTest {
 protected:
  // Runs `build` in both modes: on `x`, on enough copies of it to fill vectors and leave a tail,
  // and on copies that are read through strides.
  void Expect(const Tensor& x, const std::function<void(Program&, Name)>& build, DType dtype,
              const Numbers& expected, double ulps = 0) {
    constexpr int kCopies = 101;
    for (const auto& [sent, tiled] : {std::pair(1, 1), {kCopies, 1}, {1, kCopies}}) {
      Program program;
      const Name input = program.Input(MakeTensor(x.dtype(), Repeat(ValuesOf(x), sent)));
      build(program, program.Add("tile", {input}, {{"repetitions", tiled}}));
      const Tensor y = RunBoth(program)[0];
      const Numbers all = Repeat(expected, sent * tiled);
      EXPECT_EQ(y.dtype(), dtype);
      EXPECT_TRUE(ulps > 0 ? Near(y, all, ulps) : Same(y, MakeTensor(dtype, all)));
    }
  }

  void ExpectCasts(const Tensor& x, const std::vector<DType>& chain, const Numbers& expected) {
    const auto build = [&](Program& program, Name value) {
      for (const DType dtype : chain) value = program.Add("cast", {value}, {{"dtype", dtype}});
    };
    Expect(x, build, chain.back(), expected);
  }

  static Numbers Repeat(const Numbers& values, int times) {
    Numbers all;
    while (times-- > 0) all.insert(all.end(), values.begin(), values.end());
    return all;
  }
};

Tensor Floats(const Numbers& values) { return MakeTensor(kFloat32, values); }

TEST_P(KnownFaults, CastChainsAreNotShortened) {
  ExpectCasts(Floats({0.5, -0.75, 2}), {kInt32, kBool}, {0, 0, 1});
  ExpectCasts(Floats({2049, 70000, 1e-9}), {kFloat16, kFloat32}, {2048, kInf, 0});
  ExpectCasts(MakeTensor(kInt32, {-3}), {kUint32, kInt64}, {4294967293});
  ExpectCasts(MakeTensor(kInt32, {300, -1}), {kFloat64, kUint8}, {255, 0});
  ExpectCasts(MakeTensor(kFloat16, {1025, 3}), {kBFloat16, kFloat16}, {1024, 3});
}

TEST_P(KnownFaults, CastsRoundOnce) {
  ExpectCasts(MakeTensor(kFloat64, {1 + 0x1p-11 + 0x1p-30}), {kFloat16}, {1.0009765625});
  ExpectCasts(MakeTensor(kInt64, {0x1p62L + 0x1p54L + 1}), {kBFloat16}, {0x1p62L + 0x1p55L});
}

TEST_P(KnownFaults, CastsSaturate) {
  ExpectCasts(Floats({-5, 300.7, kNan}), {kUint8}, {0, 255, 0});
}

TEST_P(KnownFaults, SinOfLargeArguments) {
  const auto sine = [](Program& program, Name x) { program.Add("sin", {x}); };
  Expect(Floats({0x1p30, 0x1p40, 1e38}), sine, kFloat32, {-0.61732644, -0.405705, 0.9891645}, 4);
  Expect(MakeTensor(kComplex64, {Number(0, 120)}), sine, kComplex64, {Number(0, kInf)});
  // The imaginary part is sinh(89.25), which is finite although exp(89.25) is not.
  Expect(MakeTensor(kComplex64, {Number(0, 89.25)}), sine, kComplex64, {Number(0, 2.8823884e38)},
         8);
}

TEST_P(KnownFaults, HalvesRoundAfterEveryOp) {
  const auto add_twice = [](Program& program, Name x) {
    program.Add("add", {program.Add("add", {x, 1}), 1});
  };
  Expect(MakeTensor(kFloat16, {2048}), add_twice, kFloat16, {2048});
  Expect(MakeTensor(kBFloat16, {256}), add_twice, kBFloat16, {256});
}

TEST_P(KnownFaults, NothingIsContractedToAMultiplyAdd) {
  for (const auto& [dtype, value] : {std::pair(kFloat32, 4097.0), {kFloat64, 0x1p27 + 1}}) {
    const Tensor factor = MakeTensor(dtype, {}, {value});
    const auto build = [&](Program& program, Name x) {
      const Name ab = program.Add("multiply", {x, x});
      program.Add("subtract", {ab, program.Add("multiply", {x, program.Input(factor)})});
    };
    Expect(MakeTensor(dtype, {value}), build, dtype, {0});
  }
}

TEST_P(KnownFaults, ThereIsNoAlgebraOnFloats) {
  const auto with = [](const char* op, double scalar) {
    return [=](Program& program, Name x) { program.Add(op, {x, scalar}); };
  };
  Expect(Floats({kInf, kNan, -4}), with("multiply", 0), kFloat32, {kNan, kNan, -0.0});
  Expect(Floats({-0.0, 1}), with("add", 0), kFloat32, {0.0, 1});
  Expect(Floats({5, 7}), with("divide", 3), kFloat32, {5.0F / 3, 7.0F / 3});
  const auto minus_itself = [](Program& program, Name x) { program.Add("subtract", {x, x}); };
  Expect(Floats({kInf, 1}), minus_itself, kFloat32, {kNan, 0});
}

TEST_P(KnownFaults, IntegerDivisionDoesNotTrap) {
  EXPECT_TRUE(
      Same(Op("divide", {MakeTensor(kInt32, {-0x1p31, 7, 0}), MakeTensor(kInt32, {-1, 0, 0})}),
           MakeTensor(kFloat64, {0x1p31, kInf, kNan})));
}

TEST_P(KnownFaults, BoolBytesAboveOneAreTrue) {
  for (const int copies : {1, 1001}) {
    // The constructor takes the bytes as they are.
    const Tensor bytes = MakeTensor(kUint8, Repeat({0, 2, 255}, copies));
    const Tensor x({kBool, bytes.shape()}, bytes.buffer());
    const Numbers expected = Repeat({0, 1, 1}, copies);
    EXPECT_TRUE(Same(Op("cast", {x}, {{"dtype", kFloat32}}), Floats(expected)));
    EXPECT_TRUE(
        std::ranges::equal(Op("identity", {x}).bytes(), MakeTensor(kUint8, expected).bytes()));
    Program constant;
    constant.Add("cast", {x}, {{"dtype", kInt8}});
    EXPECT_TRUE(Same(RunBoth(constant)[0], MakeTensor(kInt8, expected)));
  }
}

TEST_ON_EVERY_DEVICE(KnownFaults);

}  // namespace
}  // namespace tensord::testing
