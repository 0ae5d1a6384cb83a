// Special functions, and the functions that take floats apart.
#include <array>
#include <cmath>
#include <numbers>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

using enum Opcode;

// A quotient of polynomials, each from its constant term on. Those below are least-squares fits at
// Chebyshev nodes, which are off by less than 1e-16 of the function that they serve.
template <size_t kTerms>
struct Rational {
  using Polynomial = std::array<double, kTerms>;

  Polynomial numerator;
  Polynomial denominator;

  static Value Evaluate(const Polynomial& terms, const Value& x) {
    Value sum = x * terms.back();
    for (size_t i = kTerms - 2; i > 0; --i) sum = (sum + terms[i]) * x;
    return sum + terms[0];
  }

  Value operator()(const Value& x) const {
    const Value above = Evaluate(numerator, x);
    return above / Evaluate(denominator, x);
  }
};

// erfinv(x) / x is a smooth function of w = -log(1 - x * x). It is nearly linear at first, and then
// nearly sqrt(w). The fits give only what is left, so their rounding errors count for little.
Value Erfinv(const Value& x) {
  static constexpr Rational<10> kUpToNine = {
      {-0.01798633346534314, 0.010865530864726053, -0.002790279847932557, 0.0003378066766536145,
       -7.480622066098025e-05, 3.246028458350391e-06, -4.935971287083809e-07,
       1.3893282482452265e-08, -2.465252486717114e-10, 2.8011810970794095e-11},
      {1.0, 0.038018375162070406, 0.04971916189118052, 0.0010895418462814267, 0.0007246537364105117,
       2.735518780234848e-07, 2.6042873448995605e-06, -1.013125445200172e-07,
       -1.4321612265075922e-09, -1.4946743869452631e-10}};
  static constexpr Rational<11> kBeyond = {
      {-0.1670232012717293, -0.22452214191590505, -0.2176832177348652, -0.1493167160956202,
       -0.07752362177563703, -0.03448012074397642, -0.010560414356081425, -0.002888975216048234,
       -0.00038804435946715714, 3.3396994376665166e-05, 2.749665490983185e-07},
      {1.0, 1.3542874096953363, 1.3734471865776927, 0.9385867648978614, 0.5232938403060918,
       0.22670168555813494, 0.07891716704351337, 0.02078367438141774, 0.0037299220272783654,
       2.0083562007507786e-05, -2.1496023234909868e-05}};
  constexpr double kSlopeAtZero = 0.886226925452758;
  const Value w = -Apply(kLog, (1 - x) * (1 + x));
  const Value root = Apply(kSqrt, w);
  const Value tail = Where(Equal(w, INFINITY), w, kBeyond(root - 3) + root);
  return x * Where(Less(w, 9), (kUpToNine(w) + 0.25) * w + kSlopeAtZero, tail);
}

// For x from 0 on, digamma(x) is log(x + 1) - 1 / x and a small rest. Each of the three is taken
// less its value at the function's zero. Then all have the same sign, and nothing cancels.
Value DigammaOfPositive(const Value& x) {
  static constexpr Rational<9> kRest = {
      {0.21665793172029618, 1.2978621318692611, 4.302430542720511, 8.475469618199204,
       10.748701083220622, 8.487627189396116, 3.9618007999490326, 0.9072145348603169,
       0.057997869703145376},
      {1.0, 5.8365276204922125, 18.966157897498523, 36.250343944911464, 44.229003511590406,
       32.839809212057006, 13.9388216196676, 2.6856089780026897, 0.14603596319693474}};
  constexpr double kZero = 1.4616321449683622;
  constexpr double kRestOfZero = 9.549995429965697e-17;
  const Value distance = x - kZero - kRestOfZero;
  const Value inverse = 1 / (x + 1);
  const Value rest = kRest(inverse) * (distance * inverse);
  const Value sum = rest + distance / kZero / x + Apply(kLog1p, distance / (kZero + 1));
  return Where(Equal(x, INFINITY), x, sum);
}

Value Digamma(const Value& x) {
  const Value is_negative = Less(x, 0);
  const Value mirrored = DigammaOfPositive(Where(is_negative, 1 - x, x));
  const Value fraction = x - Apply(kRound, x);
  const Value angle = Where(Equal(fraction, 0), NAN, fraction * std::numbers::pi);
  return Where(is_negative, mirrored - std::numbers::pi / Apply(kTan, angle), mirrored);
}

Value Inexact(const Value& x) { return Cast(x, PromoteToInexact(x.dtype)); }

template <Opcode kOpcode>
Lowered ByOpcode(const OpCall& call) {
  return Apply(kOpcode, Inexact(call.operands[0]));
}

template <Value (*kFormula)(const Value&)>
Lowered InDoubleBy(const OpCall& call) {
  const Value& x = call.operands[0];
  return Cast(kFormula(InDouble(x)), PromoteToInexact(x.dtype));
}

Lowered Fmod(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType common, call.CommonDType(call.operands));
  RETURN_IF_ERROR(CommonShape(call.operands).status());
  const DType dtype = common == DType::kBool ? DType::kInt8 : common;
  ASSIGN_OR_RETURN(const Value a, InDType(call.operands[0], dtype));
  ASSIGN_OR_RETURN(const Value b, InDType(call.operands[1], dtype));
  if (IsInexact(dtype)) return Apply(kFmod, a, b);
  const Value rest = Apply(kRemainder, a, b);
  return Where(NotEqual(rest, 0) & NotEqual(Less(a, 0), Less(b, 0)), rest - b, rest);
}

// The opcode scales in steps. From a significand, only the last of them can round.
Lowered Ldexp(const OpCall& call) {
  RETURN_IF_ERROR(CheckIntegers("x2", call.operands[1]));
  RETURN_IF_ERROR(CommonShape(call.operands).status());
  const Value x = InDouble(call.operands[0]);
  const Value exponent = InDouble(Cast(Apply(kExponent, x), DType::kInt32));
  return Cast(Apply(kLdexp, Apply(kSignificand, x), exponent + InDouble(call.operands[1])),
              PromoteToInexact(call.operands[0].dtype));
}

Lowered Frexp(const OpCall& call) {
  const Value x = InDouble(call.operands[0]);
  const Value has_one = Apply(kIsFinite, x) & NotEqual(x, 0);
  return Values{Cast(Apply(kSignificand, x) * 0.5, PromoteToInexact(call.operands[0].dtype)),
                Where(has_one, Cast(Apply(kExponent, x), DType::kInt32) + 1, 0)};
}

Op Unary(std::string_view name, std::string_view summary, Lowered (*lower)(const OpCall&)) {
  return {name, summary, {"x"}, {}, lower, Domain::kReal};
}

}  // namespace

std::vector<Op> SpecialOps() {
  constexpr Domain kReal = Domain::kReal;
  return {
      Unary("cbrt", "The cube root of x.", ByOpcode<kCbrt>),
      Unary("exp2", "2 to the power of x.", ByOpcode<kExp2>),
      Unary("erfc", "1 - erf(x), accurate for large x.", ByOpcode<kErfc>),
      Unary("erfinv", "The inverse of erf; NaN beyond -1 and 1.", InDoubleBy<Erfinv>),
      Unary("lgamma", "The logarithm of the size of the gamma function of x.", ByOpcode<kLgamma>),
      Unary("digamma", "The derivative of lgamma; NaN at negative whole numbers.",
            InDoubleBy<Digamma>),
      {.name = "fmod",
       .summary = "What a division that rounds toward zero leaves, with the sign of x1.",
       .inputs = {"x1", "x2"},
       .lower = Fmod,
       .dtypes = kReal,
       .promotes = true},
      {"ldexp", "x1 * 2 ** x2, for integers x2.", {"x1", "x2"}, {}, Ldexp, kReal},
      {"frexp",
       "The mantissa, of a size from 0.5 up to 1, and the int32 exponent that ldexp makes x of.",
       {"x"},
       {},
       Frexp,
       kReal,
       {"mantissa", "exponent"}},
  };
}

}  // namespace tensord
