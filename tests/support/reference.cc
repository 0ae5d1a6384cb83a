#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tensord::testing {
namespace {

using Real = long double;

struct FloatFormat {
  int fraction_bits;
  int max_exponent;

  Real Ulp(Real x) const {
    const int exponent = x == 0 ? 1 - max_exponent : std::ilogb(x);
    return std::ldexp(1.0L, std::clamp(exponent, 1 - max_exponent, max_exponent) - fraction_bits);
  }
  Real Overflow() const { return std::ldexp(1.0L, max_exponent + 1); }
  Real Round(Real x) const {
    if (!std::isfinite(x)) return x;
    const Real rounded = std::nearbyint(x / Ulp(x)) * Ulp(x);
    return std::abs(rounded) >= Overflow() ? std::copysign(kInf, x) : rounded;
  }

  // These two are for the 16-bit formats.
  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
  Real Decode(uint16_t bits) const {
    const int size = bits & 0x7fff;
    const int field = std::max(size >> fraction_bits, 1);
    Real value = std::ldexp(static_cast<Real>(size - ((field - 1) << fraction_bits)),
                            field - max_exponent - fraction_bits);
    if (size >= infinity()) value = size == infinity() ? kInf : kNan;
    return bits >> 15 != 0 ? -value : value;
  }
  uint16_t Encode(Real x) const {
    int size = std::isnan(x) ? 0x7fff : infinity();
    if (std::isfinite(x)) {
      const int binades = std::ilogb(Ulp(x) / Ulp(0));
      size = (binades << fraction_bits) + static_cast<int>(std::abs(x) / Ulp(x));
    }
    return static_cast<uint16_t>(size | (std::signbit(x) ? 0x8000 : 0));
  }
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kFloat16) return {10, 15};
  if (dtype == DType::kBFloat16) return {7, 127};
  if (dtype == DType::kFloat32 || dtype == DType::kComplex64) return {23, 127};
  return {52, 1023};
}

Real Modulus(DType dtype) { return std::ldexp(1.0L, 8 * static_cast<int>(SizeOf(dtype))); }
Real Lowest(DType dtype) { return KindOf(dtype) == Kind::kSigned ? -Modulus(dtype) / 2 : 0; }
Real Highest(DType dtype) { return Lowest(dtype) + Modulus(dtype) - 1; }

bool SameReal(Real a, Real b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// Infinity stands for the first value past the range, so that it is close to the largest float.
Real Distance(Real actual, Real exact, const FloatFormat& format) {
  if (std::isnan(actual) || std::isnan(exact)) return SameReal(actual, exact) ? 0 : kInf;
  const Real limit = format.Overflow();
  return std::abs(std::clamp(actual, -limit, limit) - std::clamp(exact, -limit, limit));
}

}  // namespace

Number ReferenceCast(Number x, DType from, DType to) {
  if (to == DType::kBool) return x != Number(0) ? 1 : 0;
  if (IsInexact(to)) {
    return {FormatOf(to).Round(x.real()),
            KindOf(to) == Kind::kComplex ? FormatOf(to).Round(x.imag()) : 0};
  }
  Real value = std::isnan(x.real()) ? 0 : std::trunc(x.real());
  if (IsInexact(from)) return std::clamp(value, Lowest(to), Highest(to)) + 0.0L;
  value = std::fmod(value, Modulus(to));
  if (value < Lowest(to)) value += Modulus(to);
  if (value > Highest(to)) value -= Modulus(to);
  return value + 0.0L;
}

Tensor MakeTensor(DType dtype, const Shape& shape, const Numbers& values) {
  return Visit(dtype, [&]<class T>(T) {
    std::vector<T> elements;
    for (const Number& value : values) {
      if constexpr (HalfFloat<T>) {
        elements.push_back({FormatOf(dtype).Encode(FormatOf(dtype).Round(value.real()))});
      } else if constexpr (ComplexFloat<T>) {
        using Part = decltype(T::re);
        elements.push_back({static_cast<Part>(value.real()), static_cast<Part>(value.imag())});
      } else {
        elements.push_back(static_cast<T>(value.real()));
      }
    }
    return Tensor::Of(elements).WithShape(shape).value();
  });
}

Tensor MakeTensor(DType dtype, const Numbers& values) {
  return MakeTensor(dtype, {std::ssize(values)}, values);
}

Tensor RandomBits(DType dtype, const Shape& shape, std::mt19937_64& random) {
  const TensorType type{dtype, shape};
  std::vector<std::byte> bytes(type.bytes());
  for (std::byte& byte : bytes) {
    byte = static_cast<std::byte>(random() % (dtype == DType::kBool ? 2 : 256));
  }
  return Tensor::FromBytes(type, bytes).value();
}

Tensor RandomModerate(DType dtype, const Shape& shape, std::mt19937_64& random) {
  if (dtype == DType::kBool) return RandomBits(dtype, shape, random);
  std::uniform_real_distribution<Real> draw(KindOf(dtype) == Kind::kUnsigned ? 0 : -4, 4);
  Numbers values(ElementCount(shape));
  for (Number& value : values) {
    value = Number{draw(random), draw(random)} * (IsInexact(dtype) ? 1.0L : 25);
  }
  return MakeTensor(dtype, shape, values);
}

Tensor EveryValue(DType dtype) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  return {{dtype, {1 << 16}}, Tensor::Of(bits).buffer()};
}

Numbers EdgeValues(DType dtype) {
  std::vector<Real> sizes = {0,     0.25,  0.5,   0.75,  1.5,  2.5, 3,
                             300.7, 65504, 65519, 65520, kInf, kNan};
  for (const int exponent : {-1074, -150, -149, -134, -133, -126, -25, -24, -14, 0,  7,   8,
                             11,    15,   16,   24,   31,   32,   53,  62,  63,  64, 127, 1023}) {
    const Real power = std::ldexp(1.0L, exponent);
    sizes.insert(sizes.end(),
                 {power, power - 1, power + 1, power * (2 - 0x1p-23L), power * (2 - 0x1p-52L)});
    // Ties of each float format, and values that become ties if they are rounded twice.
    for (const Real tie : {0x1p-8L, 0x3p-8L, 0x1p-11L, 0x3p-11L, 0x1p-24L, 0x1p-53L}) {
      for (const Real nudge : {0.0L, 0x1p-30L, -0x1p-30L, 0x1p-60L, -0x1p-60L}) {
        sizes.push_back(power * (1 + tie + nudge));
      }
    }
  }
  Numbers values;
  for (const Real size : sizes) {
    for (const Number value : {Number(size, -0.0L), Number(-size, size), Number(0, -size)}) {
      values.push_back(ReferenceCast(value, DType::kComplex128, dtype));
    }
  }
  return values;
}

Numbers ValuesOf(const Tensor& tensor) {
  Numbers values;
  Visit(tensor.dtype(), [&]<class T>(T) {
    for (const T element : tensor.values<T>()) {
      if constexpr (HalfFloat<T>) {
        values.emplace_back(FormatOf(tensor.dtype()).Decode(element.bits));
      } else if constexpr (ComplexFloat<T>) {
        values.emplace_back(element.re, element.im);
      } else {
        values.emplace_back(static_cast<Real>(element));
      }
    }
  });
  return values;
}

long double UlpError(Number actual, Number exact, DType dtype) {
  const FloatFormat format = FormatOf(dtype);
  const Real larger = std::fmax(std::abs(exact.real()), std::abs(exact.imag()));
  const Real distance = std::max(Distance(actual.real(), exact.real(), format),
                                 Distance(actual.imag(), exact.imag(), format));
  return distance / format.Ulp(std::isnan(larger) ? 0 : larger);
}

::testing::AssertionResult Same(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) {
    return ::testing::AssertionFailure()
           << "got " << ToString(actual.type()) << ", expected " << ToString(expected.type());
  }
  const Numbers got = ValuesOf(actual);
  const Numbers wanted = ValuesOf(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    if (SameReal(got[i].real(), wanted[i].real()) && SameReal(got[i].imag(), wanted[i].imag())) {
      continue;
    }
    return ::testing::AssertionFailure() << ToString(actual.type()) << " has " << got[i] << " at "
                                         << i << ", expected " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Near(const Tensor& actual, const Numbers& exact, double ulps) {
  const Numbers got = ValuesOf(actual);
  if (got.size() != exact.size()) return ::testing::AssertionFailure() << "wrong count of elements";
  for (size_t i = 0; i < got.size(); ++i) {
    const Real error = UlpError(got[i], exact[i], actual.dtype());
    if (error <= ulps) continue;
    return ::testing::AssertionFailure() << ToString(actual.type()) << " has " << got[i] << " at "
                                         << i << ", " << error << " ULP from " << exact[i];
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tensord::testing
