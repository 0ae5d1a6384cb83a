// Reductions and running totals.
#include <array>
#include <cmath>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/require.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using enum Nans;
using enum Opcode;

using Reduction = absl::StatusOr<Value> (*)(const OpCall& call, const Value& x, const Axes& axes);

Value Squeezed(const Value& x, const Axes& axes) {
  Ints kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis]) kept.push_back(axis);
  }
  return x.ViewedAs(x.layout.Permuted(kept));
}

// Takes care of `axis` and `keepdims`.
template <Reduction kReduction>
Lowered Over(const OpCall& call) {
  ASSIGN_OR_RETURN(const Axes axes, call.AxesOf(call.operands[0].rank()));
  ASSIGN_OR_RETURN(const Value result, kReduction(call, call.operands[0], axes));
  return call.Get<bool>("keepdims") ? result : Squeezed(result, axes);
}

DType TotalDType(const OpCall& call, DType dtype) {
  if (IsInexact(dtype)) return call.DTypeOr(dtype);
  return call.DTypeOr(KindOf(dtype) == Kind::kUnsigned ? DType::kUint64 : DType::kInt64);
}

absl::StatusOr<Value> Sum(const OpCall& call, const Value& x, const Axes& axes) {
  const DType dtype = TotalDType(call, x.dtype);
  return Cast(SumOver(Cast(x, dtype), axes), dtype);
}

absl::StatusOr<Value> Prod(const OpCall& call, const Value& x, const Axes& axes) {
  const DType dtype = TotalDType(call, x.dtype);
  return Cast(ProductOver(Cast(x, dtype), axes), dtype);
}

template <Reduction kReduction, int kIdentity>
absl::StatusOr<Value> SkippingNans(const OpCall& call, const Value& x, const Axes& axes) {
  return kReduction(call, WithoutNans(x, kIdentity), axes);
}

// Each NaN counts as the worst number. Only if that wins are the numbers counted.
Value ExtremeNumber(Opcode combine, const Value& x, const Axes& axes) {
  const double worst = combine == kMaximum ? -INFINITY : INFINITY;
  Value extreme = ReduceOver(combine, WithoutNans(x, worst), axes);
  if (!IsInexact(x.dtype)) return extreme;
  const Value again = Equal(extreme, worst);
  const Value numbers = MaskedSumOver(again, Cast(Equal(x, x), x.dtype), axes);
  return Where(again & Equal(numbers, 0), NAN, extreme);
}

template <Opcode kCombine, Nans kNans = kSpoil>
absl::StatusOr<Value> Extreme(const OpCall& /*call*/, const Value& x, const Axes& axes) {
  RETURN_IF_ERROR(CheckNotEmpty(x, axes));
  return Cast((kNans == kSkip ? ExtremeNumber : ReduceOver)(kCombine, Widen(x), axes), x.dtype);
}

// On bools, adding is or and multiplying is and.
template <Opcode kCombine>
absl::StatusOr<Value> Truth(const OpCall& /*call*/, const Value& x, const Axes& axes) {
  return ReduceOver(kCombine, Cast(x, DType::kBool), axes);
}

absl::StatusOr<Value> CountNonzero(const OpCall& /*call*/, const Value& x, const Axes& axes) {
  return Cast(CountTrueOver(Cast(x, DType::kBool), axes), DType::kInt64);
}

template <Nans kNans>
absl::StatusOr<Value> Mean(const OpCall& /*call*/, const Value& x, const Axes& axes) {
  return Cast(MeanOver(x, axes, kNans), FloatFor(x.dtype));
}

template <bool kRoot, Nans kNans = kSpoil>
absl::StatusOr<Value> Spread(const OpCall& call, const Value& x, const Axes& axes) {
  const double correction = call.Get<double>("correction");
  const Squares squares = SquaresOver(x, axes, Centring::kForTheSum, 0, kNans);
  Value variance;
  if (kNans == kSkip && IsInexact(x.dtype)) {
    const Value freedom = CountNumbers(x, axes) - correction;
    variance = squares.sum / Where(Less(0, freedom), freedom, NAN);
  } else {
    const double freedom = static_cast<double>(CountOver(x.shape(), axes)) - correction;
    variance = squares.sum / (freedom > 0 ? freedom : NAN);
  }
  return Cast((kRoot ? Apply(kSqrt, variance) : variance / squares.scale) / squares.scale,
              PartOf(FloatFor(x.dtype)));
}

absl::StatusOr<Value> VectorNorm(const OpCall& call, const Value& x, const Axes& axes) {
  const double order = call.Get<double>("ord");
  if (std::isnan(order)) return Error(Reason::kValue, "ord may not be NaN");
  if (order < 0) RETURN_IF_ERROR(CheckNotEmpty(x, axes));
  return Cast(NormOver(x, axes, order), PartOf(FloatFor(x.dtype)));
}

absl::StatusOr<Value> LogSumExp(const OpCall& /*call*/, const Value& x, const Axes& axes) {
  const DType dtype = PromoteToInexact(x.dtype);
  const Exponentials exponentials(x, axes, Widened(dtype));
  const Value& largest = exponentials.largest;
  return Cast(Where(Apply(kIsFinite, largest), largest + exponentials.LogOfSum(), largest), dtype);
}

Value FirstExtremeNumber(Opcode combine, const Value& x, const Axes& axes, int64_t axis) {
  const Value extreme = ExtremeNumber(combine, x, axes);
  RequireTrue(Equal(extreme, extreme), Error(Reason::kValue, "all elements of a slice are NaN"));
  return FirstExtreme(kMaximum, Cast(Equal(x, extreme), DType::kUint8), axis);
}

template <Opcode kCombine, Nans kNans = kSpoil>
Lowered WhereExtreme(const OpCall& call) {
  const Value& given = call.operands[0];
  const bool flat = call.Find<int64_t>("axis") == nullptr;
  const Value x = Widen(flat ? Flatten(given) : given);
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  Axes axes(x.rank());
  axes[axis] = true;
  RETURN_IF_ERROR(CheckNotEmpty(given, flat ? Axes(given.rank(), true) : axes));
  const Value first = kNans == kSkip && IsInexact(x.dtype)
                          ? FirstExtremeNumber(kCombine, x, axes, axis)
                          : FirstExtreme(kCombine, x, axis);
  if (!call.Get<bool>("keepdims")) return Squeezed(first, axes);
  return flat ? Reshape(first, Shape(given.rank(), 1)) : first;
}

template <Opcode kCombine>
Lowered Cumulative(const OpCall& call) {
  const Value x = call.operands[0].rank() == 0 ? Flatten(call.operands[0]) : call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const DType dtype = TotalDType(call, x.dtype);
  const Value terms = Cast(Cast(x, dtype), IsInexact(dtype) ? Widened(dtype) : DType::kInt64);
  const Value totals = Cast(ScanAlong(kCombine, terms, axis), dtype);
  if (!call.Get<bool>("include_initial")) return totals;
  Shape shape = x.shape();
  ++shape[axis];
  RETURN_IF_ERROR(CheckShape(shape));
  shape[axis] = 1;
  const Value initial = Filled(call.emit, {dtype, shape}, kCombine == kAdd ? 0 : 1);
  return Concat(std::array{initial, totals}, axis, dtype);
}

template <Opcode kCombine>
Lowered CumulativeExtreme(const OpCall& call) {
  const Value x = call.operands[0].rank() == 0 ? Flatten(call.operands[0]) : call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const Value terms = Cast(x, IsInexact(x.dtype) ? Widened(x.dtype) : DType::kInt64);
  if (x.dtype != DType::kUint64) return Cast(ScanAlong(kCombine, terms, axis), x.dtype);
  // With the top bit flipped, they keep their order as int64.
  return Cast(ScanAlong(kCombine, terms + INT64_MIN, axis) + INT64_MIN, x.dtype);
}

}  // namespace

std::vector<Op> ReductionOps() {
  using Spec = AttributeSpec;
  const Spec axes = Spec::Optional("axis", AttributeType::kInts);
  const Spec axis = Spec::Optional("axis", AttributeType::kInt);
  const Spec keep = Spec::Defaulted("keepdims", false);
  const Spec dtype = Spec::Optional("dtype", AttributeType::kDType);
  const Spec correction = Spec::Defaulted("correction", 0.0);
  const Spec initial = Spec::Defaulted("include_initial", false);
  constexpr Domain kReal = Domain::kReal;
  return {
      {"sum", "The sum over axes; integers give 64 bits.", {"x"}, {axes, dtype, keep}, Over<Sum>},
      {"prod",
       "The product over axes; integers give 64 bits.",
       {"x"},
       {axes, dtype, keep},
       Over<Prod>},
      {"mean",
       "The mean over axes; integers give float64.",
       {"x"},
       {axes, keep},
       Over<Mean<kSpoil>>},
      {"var",
       "The squared deviations' sum over axes, divided by their count less correction.",
       {"x"},
       {axes, correction, keep},
       Over<Spread<false>>},
      {"std", "The square root of var.", {"x"}, {axes, correction, keep}, Over<Spread<true>>},
      {"max",
       "The largest over axes; NaN if any is.",
       {"x"},
       {axes, keep},
       Over<Extreme<kMaximum>>,
       kReal},
      {"min",
       "The smallest over axes; NaN if any is.",
       {"x"},
       {axes, keep},
       Over<Extreme<kMinimum>>,
       kReal},
      {"argmax",
       "The first index of the largest, or of a NaN, along an axis or in the flattened x.",
       {"x"},
       {axis, keep},
       WhereExtreme<kMaximum>,
       kReal},
      {"argmin",
       "The first index of the smallest, or of a NaN, along an axis or in the flattened x.",
       {"x"},
       {axis, keep},
       WhereExtreme<kMinimum>,
       kReal},
      {"nansum",
       "sum of the elements that are not NaN.",
       {"x"},
       {axes, dtype, keep},
       Over<SkippingNans<Sum, 0>>},
      {"nanprod",
       "prod of the elements that are not NaN.",
       {"x"},
       {axes, dtype, keep},
       Over<SkippingNans<Prod, 1>>},
      {"nanmean", "mean of the elements that are not NaN.", {"x"}, {axes, keep}, Over<Mean<kSkip>>},
      {"nanvar",
       "var of the elements that are not NaN.",
       {"x"},
       {axes, correction, keep},
       Over<Spread<false, kSkip>>},
      {"nanstd",
       "The square root of nanvar.",
       {"x"},
       {axes, correction, keep},
       Over<Spread<true, kSkip>>},
      {"nanmax",
       "The largest over axes; NaN only if all are.",
       {"x"},
       {axes, keep},
       Over<Extreme<kMaximum, kSkip>>,
       kReal},
      {"nanmin",
       "The smallest over axes; NaN only if all are.",
       {"x"},
       {axes, keep},
       Over<Extreme<kMinimum, kSkip>>,
       kReal},
      {"nanargmax",
       "argmax of the elements that are not NaN. There must be one.",
       {"x"},
       {axis, keep},
       WhereExtreme<kMaximum, kSkip>,
       kReal},
      {"nanargmin",
       "argmin of the elements that are not NaN. There must be one.",
       {"x"},
       {axis, keep},
       WhereExtreme<kMinimum, kSkip>,
       kReal},
      {"all", "Whether all are nonzero over axes.", {"x"}, {axes, keep}, Over<Truth<kMultiply>>},
      {"any", "Whether any is nonzero over axes.", {"x"}, {axes, keep}, Over<Truth<kAdd>>},
      {"count_nonzero", "How many are nonzero over axes.", {"x"}, {axes, keep}, Over<CountNonzero>},
      {"vector_norm",
       "sum(abs(x) ** ord) ** (1 / ord) over axes. ord may be 0, inf or -inf.",
       {"x"},
       {axes, keep, Spec::Defaulted("ord", 2.0)},
       Over<VectorNorm>},
      {"logsumexp",
       "log(sum(exp(x))) over axes, without overflow.",
       {"x"},
       {axes, keep},
       Over<LogSumExp>,
       kReal},
      {"cumulative_sum",
       "Running sums along an axis.",
       {"x"},
       {axis, dtype, initial},
       Cumulative<kAdd>},
      {"cumulative_prod",
       "Running products along an axis.",
       {"x"},
       {axis, dtype, initial},
       Cumulative<kMultiply>},
      {"cumulative_max",
       "The largest so far along an axis; NaN from the first NaN on.",
       {"x"},
       {axis},
       CumulativeExtreme<kMaximum>,
       kReal},
      {"cumulative_min",
       "The smallest so far along an axis; NaN from the first NaN on.",
       {"x"},
       {axis},
       CumulativeExtreme<kMinimum>,
       kReal},
  };
}

}  // namespace tensord
