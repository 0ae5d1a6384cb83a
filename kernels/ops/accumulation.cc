// Accumulating scatter, and the counts and segment reductions that rest on it.
#include "kernels/ops/accumulation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/require.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using enum DType;
using enum Opcode;

// Their order cannot matter, and every GPU has an instruction for them.
bool HasAtomics(Opcode combine, DType dtype) {
  return IsInteger(dtype) && SizeOf(dtype) >= 4 && combine != kMultiply;
}

// Offsets in their stable order along the last axis, and the rows that go with them.
struct Grouped {
  Value offsets;
  Value values;

  static Grouped Of(const Value& base, const Value& offsets, const Value& values) {
    const Shape& shape = offsets.shape();
    const Value keys = Cast(offsets, base.count() <= UINT32_MAX ? kUint32 : kUint64);
    const Value order = OrderOf(keys, shape[1]);
    return {TakeAlong(offsets, order, 1),
            TakeAlong(values, Reshape(order, {shape[0], shape[1], 1}), 1)};
  }
};

Value RunAccumulate(Opcode combine, const Value& base, const Value& offsets, const Value& values,
                    bool grouped) {
  const Shape& shape = values.shape();
  const Layout starts{{shape[0], shape[1]}, {base.count() / shape[0], 0}};
  const std::array operands = {Cast(values, base.dtype), base.emit->Positions(starts, kInt64),
                               BroadcastTo(offsets, starts.shape)};
  const Accumulate primitive{combine, {shape[0], shape[1], shape[2], shape[1]}, grouped};
  return base.emit->RunInto(RowMajor(base), primitive, {base.dtype, base.shape()}, operands);
}

// Widens only the rows that change, so that the base can be updated in place. The first row of each
// run of equal offsets gathers the run's total, and is then written back.
Value AccumulatedInFewHalves(Opcode combine, const Value& base, const Grouped& rows) {
  const Shape& shape = rows.values.shape();
  const Shape column = {rows.offsets.shape()[0], shape[1], 1};
  const Value index = IndicesAlong(*base.emit, rows.offsets.shape(), 1);
  const Value starts_a_run =
      NotEqual(rows.offsets, TakeAlong(rows.offsets, Maximum(index - 1, 0), 1));
  const Value first = ScanAlong(kMaximum, Where(starts_a_run, index, 0), 1);
  const Layout places = Layout::RowMajor(base.shape()).WithAxesReplaced(1, 2, {shape[1]});
  const Value old = Gather(RowMajor(base).ViewedAs(places), Reshape(rows.offsets, column));
  const Value totals =
      RunAccumulate(combine, Widen(old), first * shape[2], rows.values, /*grouped=*/true);
  return Replace(base, places, totals,
                 Reshape(Where(Equal(first, index), rows.offsets, -1), column));
}

// The number that changes nothing when it is combined with another. For an integer dtype, the cast
// makes the infinities its limits.
Scalar IdentityOf(Opcode combine, DType dtype) {
  if (combine == kAdd || combine == kMultiply) return combine == kAdd ? 0 : 1;
  if (dtype == kBool) return combine == kMinimum;
  return combine == kMinimum ? INFINITY : -INFINITY;
}

// Combines the rows of `values`, of shape [n, inner], that have the same id, into [count, inner].
// Long inputs are cut into blocks that have totals of their own. Threads share those out, and their
// sums are the more accurate.
Value Tally(Opcode combine, const Value& values, const Value& ids, int64_t count, DType dtype) {
  constexpr int64_t kLeastElements = 1 << 17;
  constexpr int64_t kMostBlocks = 256;
  Emitter& emit = *values.emit;
  const int64_t n = values.shape()[0];
  const int64_t inner = values.shape()[1];
  const auto identities = [&](const Shape& shape) {
    return Filled(emit, {dtype, shape}, IdentityOf(combine, dtype));
  };
  if (values.count() == 0 || count == 0) return identities({count, inner});
  const Value offsets = inner == 1 ? ids : ids * inner;
  const auto add = [&](const Value& totals, int64_t start, int64_t length) {
    const int64_t blocks = totals.shape()[0];
    return Accumulated(combine, totals,
                       Reshape(Slice(offsets, 0, start, blocks * length), {blocks, length}),
                       Reshape(Slice(values, 0, start, blocks * length), {blocks, length, inner}));
  };
  const int64_t blocks =
      std::clamp<int64_t>(n / std::max(16 * count, kLeastElements / inner), 1, kMostBlocks);
  Value totals = add(identities({blocks, count, inner}), 0, n / blocks);
  if (blocks > 1) {
    // Not by a reduction, whose order differs between devices.
    totals = Accumulated(combine, identities({1, 1, count * inner}),
                         Filled(emit, {kInt64, {1, blocks}}, 0),
                         Reshape(totals, {1, blocks, count * inner}));
    totals = add(Reshape(totals, {1, count, inner}), n - n % blocks, n % blocks);
  }
  return Reshape(totals, {count, inner});
}

// The dtype in which `dtype` is summed or multiplied.
DType WidestOfItsKind(DType dtype) {
  if (IsInexact(dtype)) return Promote(dtype, kFloat64);
  return KindOf(dtype) == Kind::kUnsigned ? kUint64 : kInt64;
}

// How often each id comes or, if there are weights, the sum of its own in `dtype`.
Value Count(const Value& ids, int64_t count, const Value& weights = {}, DType dtype = kInt64) {
  const Shape column = {ids.count(), 1};
  const Value terms =
      weights.given() ? Reshape(weights, column) : Filled(*ids.emit, {dtype, column}, 1);
  return Flatten(Tally(kAdd, terms, Flatten(ids), count, dtype));
}

absl::Status CheckWeights(const Value& weights, const Value& x) {
  if (!weights.given() || weights.shape() == x.shape()) return absl::OkStatus();
  return Error(Reason::kShape, "weights must have the shape of x, {}, not {}", ToString(x.shape()),
               ToString(weights.shape()));
}

// Requires ids from 0 up to `count`, and returns the largest. Without a sign, a negative one is the
// largest of all, so one pass finds both.
absl::StatusOr<Value> CheckIds(const Value& ids, int64_t count, std::string range) {
  const Value largest = Cast(ReduceOver(kMaximum, Cast(Flatten(ids), kUint64), {true}),
                             KindOf(ids.dtype) == Kind::kSigned ? kInt64 : kUint64);
  RETURN_IF_ERROR(
      RequireAll(largest, {0, count - 1, Reason::kValue, "the id ", std::move(range)}).status());
  return Cast(largest, kInt64);
}

// The extent is the op's last operand or, without that, enough for the ids.
Measured MeasureIds(const OpCall& call, const Value& ids) {
  if (const Value& given = call.operands.back(); given.given()) {
    const std::string name(call.op.inputs.back().name);
    RETURN_IF_ERROR(CheckIntegers(name, given));
    RETURN_IF_ERROR(InContext(name, CheckBroadcast(given.shape(), {1})));
    RETURN_IF_ERROR(
        RequireAll(given, {0, kMaxElements, Reason::kValue, name + " may not be ", ""}).status());
    return Measurement{given};
  }
  if (ids.count() == 0) return Measurement{Filled(call.emit, {kInt64, {}}, 0)};
  ASSIGN_OR_RETURN(const Value largest, CheckIds(ids, kMaxElements, " is negative or too large"));
  return Measurement{largest + 1};
}

// As int64 on one axis. Those that were measured have been checked by then.
absl::StatusOr<Value> CheckedIds(const OpCall& call, const Value& ids) {
  if (!call.operands.back().given() || ids.count() == 0) return Cast(Flatten(ids), kInt64);
  const std::string range =
      fmt::format(" is out of range for {} {}", call.op.inputs.back().name, call.extent);
  if (call.extent == 0) return Error(Reason::kValue, "every id{}", range);
  RETURN_IF_ERROR(CheckIds(ids, call.extent, range).status());
  return Clamp(Cast(Flatten(ids), kInt64), 0, call.extent - 1);
}

Measured MeasureBins(const OpCall& call) {
  const Value& x = call.operands[0];
  if (x.rank() != 1) {
    return Error(Reason::kShape, "x must have one axis, not shape {}", ToString(x.shape()));
  }
  RETURN_IF_ERROR(CheckWeights(call.operands[1], x));
  const int64_t least = call.Get<int64_t>("minlength");
  RETURN_IF_ERROR(InContext("minlength", CheckShape({least})));
  if (least > 0 && call.operands[2].given()) {
    return Error(Reason::kValue, "takes minlength or length, and not both");
  }
  return MeasureIds(call, x);
}

Lowered Bincount(const OpCall& call) {
  const Value& weights = call.operands[1];
  ASSIGN_OR_RETURN(const Value ids, CheckedIds(call, call.operands[0]));
  return Count(ids, std::max(call.extent, call.Get<int64_t>("minlength")), weights,
               weights.given() ? Promote(weights.dtype, kFloat64) : kInt64);
}

Measured MeasureSegments(const OpCall& call) {
  const Value& x = call.operands[0];
  const Value& ids = call.operands[1];
  RETURN_IF_ERROR(CheckIntegers("segment_ids", ids));
  if (ids.rank() > x.rank() ||
      !std::equal(ids.shape().begin(), ids.shape().end(), x.shape().begin())) {
    return Error(Reason::kShape, "segment_ids of shape {} do not match the first axes of shape {}",
                 ToString(ids.shape()), ToString(x.shape()));
  }
  return MeasureIds(call, ids);
}

template <Opcode kCombine, bool kMean = false>
Lowered Segments(const OpCall& call) {
  const Value& x = call.operands[0];
  const Shape shape = x.layout.WithAxesReplaced(0, call.operands[1].rank(), {call.extent}).shape;
  RETURN_IF_ERROR(CheckShape(shape));
  ASSIGN_OR_RETURN(const Value ids, CheckedIds(call, call.operands[1]));
  const Value rows = Reshape(x, {ids.count(), ElementCount({shape.begin() + 1, shape.end()})});
  const DType wide = kMean                                       ? Promote(x.dtype, kFloat64)
                     : kCombine == kAdd || kCombine == kMultiply ? WidestOfItsKind(x.dtype)
                                                                 : Widened(x.dtype);
  Value totals = Tally(kCombine, rows, ids, call.extent, wide);
  if (kMean) {
    const Value sizes = InDouble(Reshape(Count(ids, call.extent), {call.extent, 1}));
    totals = PartByPart(totals, [&](const Value& part) { return part / sizes; });
  }
  return Reshape(Cast(totals, IsInexact(x.dtype) ? x.dtype : wide), shape);
}

// The edges of equal bins between two ends, or else between the extremes of `x`. They round as
// NumPy's do, since that decides where an element on an edge is counted.
absl::StatusOr<Value> EqualEdges(const Value& x, const Value& ends, int64_t bins) {
  if (bins < 1 || bins >= INT32_MAX) {
    return Error(Reason::kValue, "bins must be from 1 to {}, not {}", INT32_MAX - 1, bins);
  }
  if (ends.given() && ends.count() != 2) {
    return Error(Reason::kShape, "with bins, edges must be the two ends, not of shape {}",
                 ToString(ends.shape()));
  }
  Emitter& emit = *x.emit;
  const DType dtype = FloatFor(ends.given() ? ends.dtype : x.dtype);
  const auto end = [&](int index, Opcode extreme) {
    if (ends.given()) return Cast(Slice(ends, 0, index, 1), dtype);
    if (x.count() == 0) return Filled(emit, {dtype, {1}}, index);
    return Cast(ReduceOver(extreme, Widen(x), {true}), dtype);
  };
  const Value low = end(0, kMinimum);
  const Value high = end(1, kMaximum);
  RequireTrue(Apply(kIsFinite, low) & Apply(kIsFinite, high) & LessEqual(low, high),
              Error(Reason::kValue, "the range of {} must be finite and in order",
                    ends.given() ? "edges" : "x"));
  const Value first = Where(Equal(low, high), low - 0.5, low);
  const Value last = Where(Equal(low, high), high + 0.5, high);
  const Value index = Counting(emit, bins + 1);
  const Value edges =
      Cast(Where(Equal(index, bins), last, Cast(index, dtype) * ((last - first) / bins) + first),
           FloatFor(x.dtype));
  RequireTrue(Less(Slice(edges, 0, 0, bins), Slice(edges, 0, 1, bins)),
              Error(Reason::kValue, "too many bins: {} cannot divide the range into {}",
                    NameOf(edges.dtype), Counted(bins, "bin")));
  return edges;
}

// Arithmetic finds the bin or its neighbour, and the edges themselves decide.
Value AmongEqualBins(const Value& x, const Value& edges) {
  const int64_t bins = edges.count() - 1;
  const Value first = InDouble(Slice(edges, 0, 0, 1));
  const Value width = InDouble(Slice(edges, 0, bins, 1)) - first;
  const Value estimate = Clamp(Cast((InDouble(x) - first) / width * bins, kInt32), 0, bins - 1);
  const Value place = Cast(estimate, kInt64);
  const Value down = Less(x, Take(edges, place));
  const Value up = LessEqual(Take(Slice(edges, 0, 1, bins), place), x);
  return Cast(Clamp(estimate - Cast(down, kInt32) + Cast(up, kInt32), 0, bins - 1), kInt64);
}

Lowered Histogram(const OpCall& call) {
  const Value flat = Flatten(call.operands[0]);
  const Value& weights = call.operands[2];
  RETURN_IF_ERROR(CheckWeights(weights, call.operands[0]));
  const auto* equal_bins = call.Find<int64_t>("bins");
  Value given = call.operands[1];
  if (given.given()) {
    RETURN_IF_ERROR(InContext("edges", call.CheckDType(given.dtype)));
    if (given.rank() != 1 || given.count() == 0) {
      return Error(Reason::kShape, "edges must have one axis and some elements, not shape {}",
                   ToString(given.shape()));
    }
  } else if (equal_bins == nullptr) {
    return Error(Reason::kMalformed, R"(needs the operand "edges" or the attribute "bins")");
  }
  if (equal_bins != nullptr) {
    ASSIGN_OR_RETURN(given, EqualEdges(flat, given, *equal_bins));
  }
  const int64_t bins = given.count() - 1;
  const DType dtype = weights.given() ? weights.dtype : kInt64;
  if (bins == 0) return Values{Filled(call.emit, {dtype, {0}}, 0), given};

  const Value x = Cast(flat, Widened(Promote(flat.dtype, given.dtype)));
  const Value edges = Cast(given, x.dtype);
  Value bin;
  if (equal_bins != nullptr) {
    bin = AmongEqualBins(x, edges);
  } else {
    RequireTrue(LessEqual(Slice(edges, 0, 0, bins), Slice(edges, 0, 1, bins)),
                Error(Reason::kValue, "edges must increase monotonically"));
    bin = Search(Apply(kOrderKey, Slice(edges, 0, 1, bins - 1)), Apply(kOrderKey, x), true);
  }
  // One more bin takes those outside, which is faster than to skip them.
  const Value inside = LessEqual(Slice(edges, 0, 0, 1), x) & LessEqual(x, Slice(edges, 0, bins, 1));
  const Value counts = Count(Where(inside, bin, bins), bins + 1, weights, WidestOfItsKind(dtype));
  return Values{Cast(Slice(counts, 0, 0, bins), dtype), given};
}

Op SegmentOp(std::string_view name, std::string_view summary, Lowered (*lower)(const OpCall&),
             Domain dtypes = Domain::kAny) {
  return {.name = name,
          .summary = summary,
          .inputs = {"x", "segment_ids", "num_segments?"},
          .lower = lower,
          .dtypes = dtypes,
          .measure = MeasureSegments,
          .last_operand_may_be_extent = true};
}

}  // namespace

Value Accumulated(Opcode combine, const Value& base, const Value& offsets, const Value& values) {
  if (base.count() == 0 || values.count() == 0) return base;
  if (IsHalf(base.dtype)) {
    constexpr int64_t kFew = 8;
    const Value halves = Cast(values, base.dtype);
    if (values.count() < base.count() / kFew) {
      return AccumulatedInFewHalves(combine, base, Grouped::Of(base, offsets, halves));
    }
    return Cast(Accumulated(combine, Widen(base), offsets, halves), base.dtype);
  }
  const bool grouped = offsets.shape()[1] == 1 || offsets.layout.strides[1] == 0;
  if (grouped || base.emit->abilities().accumulates_in_order || HasAtomics(combine, base.dtype)) {
    return RunAccumulate(combine, base, offsets, values, grouped);
  }
  const Grouped rows = Grouped::Of(base, offsets, values);
  return RunAccumulate(combine, base, rows.offsets, rows.values, /*grouped=*/true);
}

std::vector<Op> AccumulationOps() {
  using Spec = AttributeSpec;
  constexpr Domain kReal = Domain::kReal;
  return {
      {.name = "bincount",
       .summary = "How often each number from 0 on comes in x, or the sum of its weights.",
       .inputs = {"x", "weights?", "length?"},
       .attributes = {Spec::Defaulted("minlength", 0)},
       .lower = Bincount,
       .dtypes = Domain::kIntegral,
       .measure = MeasureBins,
       .last_operand_may_be_extent = true},
      {"histogram",
       "How many of x, or how much of their weights, lie between neighbouring edges. With bins, "
       "that many equal ones divide the range of two edges, or of x.",
       {"x", "edges?", "weights?"},
       {Spec::Optional("bins", AttributeType::kInt)},
       Histogram,
       kReal,
       {"counts", "edges"}},
      SegmentOp("segment_sum",
                "For each id from 0 on, the sum of the slices of x that have it; integers give 64 "
                "bits.",
                Segments<kAdd>),
      SegmentOp("segment_prod", "As segment_sum, but the product.", Segments<kMultiply>),
      SegmentOp("segment_mean", "As segment_sum, but the mean; NaN for an id that none has.",
                Segments<kAdd, true>),
      SegmentOp("segment_max",
                "As segment_sum, but the largest; the dtype's least for an id that none has.",
                Segments<kMaximum>, kReal),
      SegmentOp("segment_min",
                "As segment_sum, but the smallest; the dtype's most for an id that none has.",
                Segments<kMinimum>, kReal),
  };
}

}  // namespace tensord
