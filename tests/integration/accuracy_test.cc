// The transcendental and complex ops against long double, over the whole range.
#include <cmath>
#include <numbers>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;

const Strings kFunctions = {"sin", "cos", "exp", "tanh"};

template <class T>
T Exact(const std::string& op, T x) {
  return op == "sin"   ? std::sin(x)
         : op == "cos" ? std::cos(x)
         : op == "exp" ? std::exp(x)
                       : std::tanh(x);
}

bool IsFinite(const Number& z) { return std::isfinite(z.real()) && std::isfinite(z.imag()); }

class Accuracy : public DeviceTest {
 protected:
  void ExpectWithin(double ulps, const Tensor& x) {
    const bool complex = KindOf(x.dtype()) == Kind::kComplex;
    const Numbers arguments = ValuesOf(x);
    for (const std::string& op : kFunctions) {
      Numbers exact = arguments;
      for (Number& value : exact) value = complex ? Exact(op, value) : Exact(op, value.real());
      const Tensor y = Must(client().Execute(op, {x}, {}, options_)).outputs[0];
      EXPECT_EQ(y.type(), x.type());
      EXPECT_TRUE(Near(y, exact, ulps)) << op;
    }
  }

  // Every exponent, the ordinary range, the thresholds of exp, and the zeros of sin and cos.
  Numbers Sweep(DType dtype, int64_t count) {
    Numbers values = ValuesOf(RandomBits(dtype, {count}, random_));
    for (const long double limit : {1.0L, 12.0L, 110.0L, 760.0L, 1500.0L, 1e5L}) {
      std::uniform_real_distribution<long double> draw(-limit, limit);
      for (int64_t i = 0; i < count / 4; ++i) values.push_back({draw(random_), draw(random_)});
    }
    for (int64_t i = 0; i < count / 2; ++i) {
      const long double zero = i * std::numbers::pi_v<long double> / 2;
      values.insert(values.end(), {{zero, 0.001L}, {1e-9L, zero}});
    }
    for (const Number& edge : EdgeValues(dtype)) values.push_back(edge);
    if (KindOf(dtype) == Kind::kComplex) std::erase_if(values, std::not_fn(IsFinite));
    return values;
  }
};

TEST_P(Accuracy, EveryHalfValue) {
  for (const DType dtype : {kFloat16, kBFloat16}) ExpectWithin(1, EveryValue(dtype));
}

TEST_P(Accuracy, Float32) { ExpectWithin(4, MakeTensor(kFloat32, Sweep(kFloat32, 100'000))); }

TEST_P(Accuracy, Float64) { ExpectWithin(4, MakeTensor(kFloat64, Sweep(kFloat64, 100'000))); }

TEST_P(Accuracy, ComplexFunctions) {
  for (const DType dtype : {kComplex64, kComplex128}) {
    Numbers values = Sweep(dtype, 20'000);
    // Where exp overflows and the result need not.
    for (const long double x : {88.9L, 89.3L, 150.0L, 709.9L, 710.4L, 1000.0L, 1440.0L}) {
      for (const long double y : {0.785L, 2.4L, 1e-30L, 1e-310L}) {
        values.insert(values.end(), {{x, y}, {-x, y}, {y, x}, {y, -x}});
      }
    }
    ExpectWithin(8, MakeTensor(dtype, values));
  }
}

TEST_P(Accuracy, ComplexProductsAndQuotients) {
  for (const auto& [dtype, top] : {std::pair(kComplex64, 0x1p127L), {kComplex128, 0x1p1023L}}) {
    Numbers left = Sweep(dtype, 20'000);
    Numbers right = left;
    std::shuffle(right.begin(), right.end(), random_);
    // Terms that overflow or vanish on the way to an ordinary result.
    std::uniform_real_distribution<long double> draw(-1.99L, 1.99L);
    for (const long double a : {top, 1.0L, 1 / top, 0x1p-15L / top}) {
      for (const long double b : {top, 1.0L, 1 / top, 0x1p-15L / top}) {
        for (int i = 0; i < 500; ++i) {
          left.push_back(a * Number{draw(random_), draw(random_)});
          right.push_back(b * Number{draw(random_), draw(random_)});
        }
      }
    }
    for (Number& divisor : right) {
      if (ReferenceCast(divisor, kComplex128, dtype) == Number(0)) divisor = 1;
    }
    const Tensor a = MakeTensor(dtype, left);
    const Tensor b = MakeTensor(dtype, right);
    right = ValuesOf(b);
    Numbers products = ValuesOf(a);
    Numbers quotients = products;
    for (size_t i = 0; i < right.size(); ++i) {
      products[i] *= right[i];
      quotients[i] /= right[i];
    }
    EXPECT_TRUE(Near(Op("multiply", {a, b}), products, 8));
    EXPECT_TRUE(Near(Op("divide", {a, b}), quotients, 8));
  }
}

TEST_P(Accuracy, RealSpecialValues) {
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensor x = MakeTensor(dtype, {0.0, -0.0, kInf, -kInf, kNan});
    EXPECT_TRUE(Same(Op("sin", {x}), MakeTensor(dtype, {0.0, -0.0, kNan, kNan, kNan})));
    EXPECT_TRUE(Same(Op("cos", {x}), MakeTensor(dtype, {1, 1, kNan, kNan, kNan})));
    EXPECT_TRUE(Same(Op("exp", {x}), MakeTensor(dtype, {1, 1, kInf, 0, kNan})));
    EXPECT_TRUE(Same(Op("tanh", {x}), MakeTensor(dtype, {0.0, -0.0, 1, -1, kNan})));
  }
}

TEST_P(Accuracy, BoundedFunctionsReachOneAndNeverPassIt) {
  Numbers values;
  for (int i = -5000; i <= 5000; ++i) {
    values.insert(values.end(),
                  {i * 1e-7L, std::numbers::pi_v<long double> / 2 + i * 1e-7L, 9 + i * 1e-3L});
  }
  for (const char* op : {"sin", "cos", "tanh"}) {
    const Tensor y = Op(op, {MakeTensor(kFloat32, values)});
    EXPECT_EQ(std::ranges::max(y.values<float>()), 1) << op;
  }
}

// The Array API standard's cases, at least one of each form. It defines sin and cos by sinh and
// cosh.
TEST_P(Accuracy, ComplexSpecialValues) {
  struct Case {
    std::string op;
    Number x;
    Number y;
  };
  const Number nan = {kNan, kNan};
  const std::vector<Case> cases = {
      {"exp", {-0.0L, 0}, {1, 0}},
      {"exp", {1, kInf}, nan},
      {"exp", {kInf, -0.0L}, {kInf, -0.0L}},
      {"exp", {-kInf, 2}, {-0.0L, 0}},
      {"exp", {kInf, 2}, {-kInf, kInf}},
      {"exp", {-kInf, kNan}, {0, 0}},
      {"exp", {kInf, kInf}, {kInf, kNan}},
      {"exp", {kNan, 0}, {kNan, 0}},
      {"sin", {-0.0L, 0}, {-0.0L, 0}},
      {"sin", {0, -kInf}, {0, -kInf}},
      {"sin", {2, kInf}, {kInf, -kInf}},
      {"sin", {kInf, 0}, {kNan, 0}},
      {"sin", {kNan, kInf}, {kNan, kInf}},
      {"sin", {kInf, 1}, nan},
      {"sin", {0, kNan}, {0, kNan}},
      {"cos", {0, 0}, {1, -0.0L}},
      {"cos", {0, -kInf}, {kInf, 0}},
      {"cos", {2, kInf}, {-kInf, -kInf}},
      {"cos", {kInf, 0}, {kNan, 0}},
      {"cos", {kInf, kInf}, {kInf, kNan}},
      {"cos", {1, kNan}, nan},
      {"tanh", {-0.0L, 0}, {-0.0L, 0}},
      {"tanh", {1, kInf}, nan},
      {"tanh", {0, kNan}, {0, kNan}},
      {"tanh", {kInf, 2}, {1, 0}},
      {"tanh", {-kInf, kInf}, {-1, 0}},
      {"tanh", {kNan, 0}, {kNan, 0}},
      {"tanh", {kNan, 1}, nan},
  };
  for (const DType dtype : {kComplex64, kComplex128}) {
    for (const Case& c : cases) {
      EXPECT_TRUE(Same(Op(c.op, {MakeTensor(dtype, {c.x, c.x})}), MakeTensor(dtype, {c.y, c.y})))
          << c.op << " of " << c.x;
    }
    EXPECT_TRUE(Same(Op("divide", {MakeTensor(dtype, {{1, -1}, 0}), MakeTensor(dtype, {0, 0})}),
                     MakeTensor(dtype, {{kInf, -kInf}, nan})));
  }
}

TEST_P(Accuracy, AResultIgnoresItsPlaceAndItsNeighbours) {
  const Numbers strangers = {1e30, kNan, -kInf, 1e-40, 100};
  for (const DType dtype : {kFloat16, kFloat32, kFloat64}) {
    const Tensor alone = RandomModerate(dtype, {2001}, random_);
    Numbers mixed;
    for (const Number& value : ValuesOf(alone)) {
      mixed.insert(mixed.end(), {strangers[random_() % 5], value, strangers[random_() % 5]});
    }
    for (const std::string& op : kFunctions) {
      const Numbers all = ValuesOf(Op(op, {MakeTensor(dtype, mixed)}));
      Numbers picked;
      for (size_t i = 1; i < all.size(); i += 3) picked.push_back(all[i]);
      EXPECT_TRUE(Same(MakeTensor(dtype, picked), Op(op, {alone}))) << op;
    }
  }
}

TEST_ON_EVERY_DEVICE(Accuracy);

}  // namespace
}  // namespace tensord::testing
