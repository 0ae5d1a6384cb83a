// Quantiles and medians, and interpolation in a table.
#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/require.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using enum DType;
using enum Opcode;

Value Floor(const Value& x) { return Apply(kFloor, x); }
Value Ceil(const Value& x) { return Apply(kCeil, x); }

// Where the quantile q lies among n sorted elements, counted from 0.
using Position = Value (*)(const Value& n, const Value& q);

Value Linear(const Value& n, const Value& q) { return (n - 1) * q; }

// Element k, counted from 1, is the quantile (k - alpha) / (n + 1 - alpha - beta).
Value Plotted(const Value& n, const Value& q, double alpha, double beta) {
  return n * q + (alpha + q * (1 - alpha - beta)) - 1;
}

struct Method {
  std::string_view name;
  // Whether the position is always whole, so that the result is one of the elements.
  bool picks;
  Position position;
};

// NumPy's four older ones, and the nine of Hyndman and Fan (1996).
// clang-format off
constexpr std::array<Method, 13> kMethods = {{
    {"linear", false, Linear},
    {"lower", true, [](auto& n, auto& q) { return Floor(Linear(n, q)); }},
    {"higher", true, [](auto& n, auto& q) { return Ceil(Linear(n, q)); }},
    {"nearest", true, [](auto& n, auto& q) { return Apply(kRound, Linear(n, q)); }},
    {"midpoint", false, [](auto& n, auto& q) { return (Floor(Linear(n, q)) + Ceil(Linear(n, q))) / 2; }},
    {"inverted_cdf", true, [](auto& n, auto& q) { return Ceil(n * q) - 1; }},
    {"averaged_inverted_cdf", false, [](auto& n, auto& q) { return (Ceil(n * q) - 1 + Floor(n * q)) / 2; }},
    {"closest_observation", true, [](auto& n, auto& q) { return Apply(kRound, n * q) - 1; }},
    {"interpolated_inverted_cdf", false, [](auto& n, auto& q) { return Plotted(n, q, 0, 1); }},
    {"hazen", false, [](auto& n, auto& q) { return Plotted(n, q, 0.5, 0.5); }},
    {"weibull", false, [](auto& n, auto& q) { return Plotted(n, q, 0, 0); }},
    {"median_unbiased", false, [](auto& n, auto& q) { return Plotted(n, q, 1.0 / 3, 1.0 / 3); }},
    {"normal_unbiased", false, [](auto& n, auto& q) { return Plotted(n, q, 0.375, 0.375); }},
}};
// clang-format on

absl::StatusOr<const Method*> FindMethod(const std::string& name) {
  std::vector<std::string_view> names;
  for (const Method& method : kMethods) {
    if (method.name == name) return &method;
    names.push_back(method.name);
  }
  return Error(Reason::kValue, "there is no method {}; there are: {}", Quote(name),
               fmt::join(names, ", "));
}

// The share `t` of the way from a to b. Taken from the nearer end, it never passes the other.
// Halfway it is the mean, rounded once.
Value Between(const Value& a, const Value& b, const Value& t) {
  const Value distance = b - a;
  const Value near = Where(Less(t, 0.5), a + distance * t,
                           Where(Equal(t, 0.5), (a + b) * 0.5, b - distance * (1 - t)));
  return Where(Equal(t, 0), a, Where(Apply(kIsFinite, near), near, a * (1 - t) + b * t));
}

// Sorts what lies over the op's axes. The result has the axes of `q`, a float64, and then the rest.
Lowered Quantiles(const OpCall& call, const Value& x, const Value& q, const Method& method,
                  DType dtype, bool skips_nans) {
  ASSIGN_OR_RETURN(const Axes axes, call.AxesOf(x.rank()));
  Shape shape = q.shape();
  Ints kept;
  Ints reduced;
  int64_t rows = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    (axes[axis] ? reduced : kept).push_back(axis);
    const int64_t extent = axes[axis] ? 1 : x.shape()[axis];
    if (!axes[axis] || call.Get<bool>("keepdims")) shape.push_back(extent);
    rows *= extent;
  }
  RETURN_IF_ERROR(CheckShape(shape));
  const int64_t length = CountOver(x.shape(), axes);
  if (!IsInexact(dtype)) RETURN_IF_ERROR(CheckNotEmpty(x, axes));
  if (length == 0 || ElementCount(shape) == 0) return Filled(call.emit, {dtype, shape}, NAN);

  kept.insert(kept.end(), reduced.begin(), reduced.end());
  const Value sorted = SortRows(Reshape(x.ViewedAs(x.layout.Permuted(kept)), {rows, length}));
  const Value columns = MoveAxis(sorted, 1, 0);
  Value n = Filled(call.emit, {kFloat64, {1, 1}}, length);
  if (skips_nans && IsInexact(x.dtype)) {
    n = Reshape(CountNumbers(sorted, {false, true}), {1, rows});
  }
  const Value position = Maximum(Minimum(method.position(n, Reshape(q, {q.count(), 1})), n - 1), 0);
  const auto at = [&](const Value& whole) {
    return TakeAlong(columns, Minimum(Cast(whole, kInt64), length - 1), 0);
  };
  Value result = at(Floor(position));
  if (!method.picks) {
    result = Between(InDouble(result), InDouble(at(Ceil(position))), position - Floor(position));
  }
  result = Cast(result, dtype);
  if (!skips_nans && IsInexact(x.dtype)) {
    const Value last = Cast(Slice(columns, 0, length - 1, 1), dtype);
    result = Where(Equal(last, last), result, last);
  }
  return Reshape(result, shape);
}

template <bool kSkipsNans>
Lowered Quantile(const OpCall& call) {
  RETURN_IF_ERROR(call.CommonDType(call.operands).status());
  ASSIGN_OR_RETURN(const Method* method, FindMethod(call.Get<std::string>("method")));
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  const Value& given = call.operands[1];
  ASSIGN_OR_RETURN(const Value q, InDType(given, kFloat64));
  RequireTrue(LessEqual(0, q) & LessEqual(q, 1), Error(Reason::kValue, "q must be from 0 to 1"));
  DType dtype = method->picks ? x.dtype : FloatFor(x.dtype);
  if (!method->picks && !given.weak && IsInexact(given.dtype)) dtype = Promote(dtype, given.dtype);
  return Quantiles(call, x, q, *method, dtype, kSkipsNans);
}

template <bool kSkipsNans>
Lowered Median(const OpCall& call) {
  const Value& x = call.operands[0];
  return Quantiles(call, x, Filled(call.emit, {kFloat64, {}}, 0.5), kMethods[0], FloatFor(x.dtype),
                   kSkipsNans);
}

Lowered Interp(const OpCall& call) {
  const Value& points = call.operands[1];
  const Value& values = call.operands[2];
  RETURN_IF_ERROR(InContext("xp", call.CheckDType(points.dtype)));
  if (points.rank() != 1 || points.count() == 0 || values.shape() != points.shape()) {
    return Error(Reason::kShape,
                 "xp and fp must have one axis of one extent above 0, not {} and {}",
                 ToString(points.shape()), ToString(values.shape()));
  }
  const DType dtype =
      FloatFor(Promote(Promote(values.dtype, points.dtype), call.operands[0].dtype));
  const int64_t last = points.count() - 1;
  std::array<Value, 2> outside;
  for (int side = 0; side < 2; ++side) {
    const Value& given = call.operands[3 + side];
    const std::string_view name = call.op.inputs[3 + side].name;
    if (given.given() && (given.rank() > 0 || (IsComplex(given.dtype) && !IsComplex(dtype)))) {
      return Error(given.rank() > 0 ? Reason::kShape : Reason::kDType,
                   "{} must be one number of the kind of fp, not {} of shape {}", name,
                   NameOf(given.dtype), ToString(given.shape()));
    }
    outside[side] = given.given() ? given : Slice(values, 0, side * last, 1);
  }

  const Value x = InDouble(Flatten(call.operands[0]));
  const Value xp = InDouble(points);
  const Value before = Search(Apply(kOrderKey, Slice(xp, 0, 1, last)), Apply(kOrderKey, x), true);
  const Value after = Minimum(before + 1, last);
  const Value x0 = Take(xp, before);
  const Value x1 = Take(xp, after);
  const auto interpolated = [&](Value (*part)(const Value&)) {
    const Value fp = InDouble(part(values));
    const Value y0 = Take(fp, before);
    const Value y1 = Take(fp, after);
    const Value slope = (y1 - y0) / (x1 - x0);
    // Beside an infinity, one end may give NaN where the other does not.
    Value y = slope * (x - x0) + y0;
    y = Where(Equal(y, y), y, slope * (x - x1) + y1);
    y = Where(Equal(x, x0) | (Equal(y0, y1) & Equal(x, x)), y0, y);
    y = Where(Less(x, Slice(xp, 0, 0, 1)), InDouble(part(outside[0])), y);
    return Where(Less(Slice(xp, 0, last, 1), x), InDouble(part(outside[1])), y);
  };
  Value result = interpolated(RealPart);
  if (IsComplex(dtype)) result = Apply(kMakeComplex, result, interpolated(ImaginaryPart));
  return Reshape(Cast(result, dtype), call.operands[0].shape());
}

}  // namespace

std::vector<Op> QuantileOps() {
  using Spec = AttributeSpec;
  constexpr Domain kReal = Domain::kReal;
  const Spec axes = Spec::Optional("axis", AttributeType::kInts);
  const Spec keep = Spec::Defaulted("keepdims", false);
  const auto quantile = [&](std::string_view name, std::string_view summary, auto lower) {
    return Op{.name = name,
              .summary = summary,
              .inputs = {"x", "q"},
              .attributes = {axes, Spec::Defaulted("method", "linear"), keep},
              .lower = lower,
              .dtypes = kReal,
              .promotes = true};
  };
  return {
      quantile("quantile",
               "For each q from 0 to 1, what that share of x lies below, over axes; NaN if any is. "
               "The methods are NumPy's.",
               Quantile<false>),
      quantile("nanquantile", "quantile of the elements that are not NaN.", Quantile<true>),
      {"median",
       "The middle element over axes, or the mean of two; NaN if any is.",
       {"x"},
       {axes, keep},
       Median<false>,
       kReal},
      {"nanmedian",
       "median of the elements that are not NaN.",
       {"x"},
       {axes, keep},
       Median<true>,
       kReal},
      {"interp",
       "At each x, the straight line between its neighbours among the points (xp, fp), whose xp "
       "increase. Outside them it is left or right, by default the nearest fp.",
       {"x", "xp", "fp", "left?", "right?"},
       {},
       Interp,
       kReal},
  };
}

}  // namespace tensord
