// Casts and the four operations: exact results, broadcasting, promotion and scalars.
#include <functional>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;

class Arithmetic : public DeviceTest {
 protected:
  // Edge values, then random bits; an odd count, so that there is a tail.
  Tensor Sample(DType dtype, bool shuffled = false) {
    Numbers values = EdgeValues(dtype);
    if (shuffled) std::shuffle(values.begin(), values.end(), random_);
    for (const Tensor& more :
         {RandomBits(dtype, {3001}, random_), RandomModerate(dtype, {1000}, random_)}) {
      for (const Number& value : ValuesOf(more)) values.push_back(value);
    }
    return MakeTensor(dtype, values);
  }

  void ExpectCastsFrom(DType from, const Tensor& x) {
    for (const DType to : kAllDTypes) {
      Numbers expected = ValuesOf(x);
      for (Number& value : expected) value = ReferenceCast(value, from, to);
      EXPECT_TRUE(Same(Op("cast", {x}, {{"dtype", to}}), MakeTensor(to, expected)))
          << "from " << NameOf(from);
    }
  }
};

template <class T>
T Calculate(const std::string& op, T a, T b) {
  return op == "add" ? a + b : op == "subtract" ? a - b : op == "multiply" ? a * b : a / b;
}

uint64_t TwosComplement(Number x) {
  return x.real() < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x.real()))
                      : static_cast<uint64_t>(x.real());
}

// Rounding a narrower float's long double result again changes nothing. float64 is left to the
// compiler's own IEEE arithmetic.
Number RealResult(const std::string& op, DType dtype, Number a, Number b) {
  if (dtype == kFloat64 || (!IsInexact(dtype) && op == "divide")) {
    return Calculate(op, static_cast<double>(a.real()), static_cast<double>(b.real()));
  }
  if (IsInexact(dtype)) return Calculate(op, a.real(), b.real());
  const uint64_t wrapped = Calculate(op, TwosComplement(a), TwosComplement(b));
  return ReferenceCast(static_cast<long double>(wrapped), kUint64, dtype);
}

TEST_P(Arithmetic, CastsFromIntegers) {
  for (const DType from : kAllDTypes) {
    if (!IsInexact(from)) ExpectCastsFrom(from, Sample(from));
  }
}

TEST_P(Arithmetic, CastsFromFloats) {
  for (const DType from : {kFloat32, kFloat64, kComplex64, kComplex128}) {
    ExpectCastsFrom(from, Sample(from));
  }
}

TEST_P(Arithmetic, CastsFromEveryHalfValue) {
  for (const DType from : {kFloat16, kBFloat16}) ExpectCastsFrom(from, EveryValue(from));
}

TEST_P(Arithmetic, RealResultsAreExactOrCorrectlyRounded) {
  for (const std::string op : {"add", "subtract", "multiply", "divide"}) {
    for (const DType dtype : kAllDTypes) {
      if (KindOf(dtype) == Kind::kComplex || (dtype == kBool && op == "subtract")) continue;
      const Tensor a = Sample(dtype);
      const Tensor b = Sample(dtype, /*shuffled=*/true);
      const Numbers right = ValuesOf(b);
      Numbers expected = ValuesOf(a);
      for (size_t i = 0; i < right.size(); ++i) {
        expected[i] = RealResult(op, dtype, expected[i], right[i]);
      }
      const DType result = op == "divide" && !IsInexact(dtype) ? kFloat64 : dtype;
      EXPECT_TRUE(Same(Op(op, {a, b}), MakeTensor(result, expected))) << op << " " << NameOf(dtype);
    }
  }
}

TEST_P(Arithmetic, ComplexSumsRoundEachPart) {
  for (const std::string op : {"add", "subtract"}) {
    for (const auto& [dtype, part] : {std::pair(kComplex64, kFloat32), {kComplex128, kFloat64}}) {
      const Tensor a = Sample(dtype);
      const Tensor b = Sample(dtype, /*shuffled=*/true);
      const Numbers right = ValuesOf(b);
      Numbers expected = ValuesOf(a);
      for (size_t i = 0; i < right.size(); ++i) {
        expected[i] = {RealResult(op, part, expected[i].real(), right[i].real()).real(),
                       RealResult(op, part, expected[i].imag(), right[i].imag()).real()};
      }
      EXPECT_TRUE(Same(Op(op, {a, b}), MakeTensor(dtype, expected))) << op;
    }
  }
}

// The element of a tensor of shape `from` that broadcasting puts at `index` of `to`.
int64_t SourceIndex(int64_t index, const Shape& from, const Shape& to) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); ++back) {
    const int64_t extent = from[from.size() - back];
    source += index % to[to.size() - back] % extent * stride;
    index /= to[to.size() - back];
    stride *= extent;
  }
  return source;
}

TEST_P(Arithmetic, Broadcasts) {
  for (const auto& [left, right, shape] : std::vector<std::array<Shape, 3>>{
           {{{3, 1}, {1, 4}, {3, 4}}},
           {{{}, {1001}, {1001}}},
           {{{700, 301}, {301}, {700, 301}}},
           {{{301, 512}, {301, 1}, {301, 512}}},
           {{{70001, 1}, {2}, {70001, 2}}},
           {{{2, 1, 3, 1, 2, 1, 3, 1}, {3, 1, 2, 1, 3, 1, 2}, {2, 3, 3, 2, 2, 3, 3, 2}}},
           {{{0, 1}, {5}, {0, 5}}},
       }) {
    const Tensor a = RandomModerate(kInt16, left, random_);
    const Tensor b = RandomModerate(kFloat32, right, random_);
    const Numbers a_values = ValuesOf(a);
    const Numbers b_values = ValuesOf(b);
    Numbers expected;
    for (int64_t i = 0; i < ElementCount(shape); ++i) {
      expected.push_back(a_values[SourceIndex(i, left, shape)] -
                         b_values[SourceIndex(i, right, shape)]);
    }
    EXPECT_TRUE(Same(Op("subtract", {a, b}), MakeTensor(kFloat32, shape, expected)));
  }
}

TEST_P(Arithmetic, ScalarsAreWeak) {
  const auto of = [](DType dtype, const Numbers& values) { return MakeTensor(dtype, values); };
  EXPECT_TRUE(Same(Op("multiply", {of(kFloat32, {1, 3}), 0.5}), of(kFloat32, {0.5, 1.5})));
  EXPECT_TRUE(Same(Op("subtract", {10, of(kUint8, {1, 11})}), of(kUint8, {9, 255})));
  EXPECT_TRUE(Same(Op("add", {of(kInt8, {1, 2}), 0.5}), of(kFloat64, {1.5, 2.5})));
  EXPECT_TRUE(Same(Op("add", {of(kBool, {0, 1}), 1}), of(kInt64, {1, 2})));
  EXPECT_TRUE(Same(Op("add", {of(kUint64, {0, 1}), ~uint64_t{0}}), of(kUint64, {0x1p64L - 1, 0})));
  EXPECT_TRUE(Same(Op("divide", {of(kInt8, {1, 2}), 1024}), of(kFloat64, {0x1p-10, 0x1p-9})));
  EXPECT_TRUE(Same(Op("add", {of(kBFloat16, {1, 2}), std::complex(0.0, 1.0)}),
                   of(kComplex64, {{1, 1}, {2, 1}})));
  // The scalar becomes a float16 first: 2049 is 2048.
  EXPECT_TRUE(Same(Op("subtract", {of(kFloat16, {2048, 0}), 2049}), of(kFloat16, {0, -2048})));
  EXPECT_TRUE(Same(Op("add", {1, 2.5}), MakeTensor(kFloat64, {}, {3.5})));
  EXPECT_TRUE(Same(Op("tile", {7}, {{"repetitions", 2}}), of(kInt64, {7, 7})));
}

// NumPy has no bfloat16. The other pairs are checked against NumPy itself, in tests/python.
TEST_P(Arithmetic, BFloat16PromotesAsFloat16Does) {
  for (const auto& [other, result] :
       std::vector<std::pair<DType, DType>>{{kUint8, kBFloat16},
                                            {kInt16, kFloat32},
                                            {kUint32, kFloat64},
                                            {kFloat16, kFloat32},
                                            {kComplex64, kComplex64}}) {
    EXPECT_TRUE(Same(Op("add", {MakeTensor(kBFloat16, {1.5, 2}), MakeTensor(other, {2, 3})}),
                     MakeTensor(result, {3.5, 5})));
  }
}

TEST_ON_EVERY_DEVICE(Arithmetic);

}  // namespace
}  // namespace tensord::testing
