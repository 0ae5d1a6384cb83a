// Sorting, and the ops that rest on it.
#include <algorithm>
#include <array>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

using enum Opcode;

Value KeysOf(const Value& x) { return Apply(kOrderKey, x); }

Value OrderOfAll(const Value& keys) { return OrderOf(keys, keys.shape().back()); }

Value LargestFirst(const Value& x) { return Apply(kNot, KeysOf(x)); }

// Turns the order of numbers round, but for NaN, and is its own inverse.
Value Mirrored(const Value& x) { return IsInexact(x.dtype) ? -x : Apply(kNot, x); }

// The indices of the best `keep` along the last axis. The best few of a long row lie in as many of
// its chunks, those with the best keys, so after one quick pass only these are sorted.
Value OrderOfBest(const Value& rows, int64_t keep, bool largest) {
  constexpr int64_t kChunk = 1024;
  // A candidate takes some 20 bytes, which for all should stay near a hundredth of the row's.
  constexpr int64_t kRarity = 512;
  const auto keys_of = largest ? LargestFirst : KeysOf;
  const int64_t last = rows.rank() - 1;
  const int64_t length = rows.shape().back();
  if (keep == 0 || rows.count() == 0 || length / kChunk / kRarity < keep)
    return OrderOf(keys_of(rows), keep);
  // A maximum ranks NaN as the keys do, so only its results need keys.
  const Value best =
      OrderOf(largest ? keys_of(ReduceChunksAlong(kMaximum, Widen(rows), last, kChunk))
                      : ReduceChunksAlong(kMinimum, keys_of(rows), last, kChunk),
              keep);
  Shape shape = best.shape();
  shape.push_back(1);
  const Value starts = Reshape(SortRows(best), shape) * kChunk;
  shape.back() = kChunk;
  const Value spread = starts + IndicesAlong(*rows.emit, shape, last + 1);
  shape.pop_back();
  shape.back() *= kChunk;
  const Value places = Reshape(spread, shape);
  // Places past the end come last, and with the worst key they stay there.
  const Value keys = keys_of(TakeAlong(rows, Minimum(places, length - 1), last));
  return TakeAlong(places, OrderOf(Where(Less(places, length), keys, -1), keep), last);
}

template <bool kIndices>
Lowered Sorted(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const auto oriented = [&](const Value& v) {
    return call.Get<bool>("descending") ? Mirrored(v) : v;
  };
  const int64_t last = x.rank() - 1;
  const Value rows = oriented(MoveAxis(x, axis, last));
  return MoveAxis(kIndices ? OrderOfAll(KeysOf(rows)) : oriented(SortRows(rows)), last, axis);
}

Lowered TopK(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const int64_t k = call.Get<int64_t>("k");
  if (k < 0 || k > x.shape()[axis]) {
    return Error(Reason::kValue, "k must be from 0 to {}, the extent of axis {}, not {}",
                 x.shape()[axis], axis, k);
  }
  const int64_t last = x.rank() - 1;
  const Value rows = MoveAxis(x, axis, last);
  const Value order = OrderOfBest(rows, k, call.Get<bool>("largest"));
  return Values{MoveAxis(TakeAlong(rows, order, last), last, axis), MoveAxis(order, last, axis)};
}

Lowered SearchSorted(const OpCall& call) {
  const auto& side = call.Get<std::string>("side");
  if (side != "left" && side != "right") {
    return Error(Reason::kValue, R"(side must be "left" or "right", not {})", Quote(side));
  }
  Value sorted = call.operands[0];
  if (sorted.rank() != 1) {
    return Error(Reason::kShape, "x1 must have one axis, not shape {}", ToString(sorted.shape()));
  }
  if (const Value& sorter = call.operands[2]; sorter.given()) {
    if (sorter.shape() != sorted.shape()) {
      return Error(Reason::kShape, "sorter must have the shape of x1, {}, not {}",
                   ToString(sorted.shape()), ToString(sorter.shape()));
    }
    ASSIGN_OR_RETURN(const Value order, CheckIndices(sorter, sorted.shape(), 0));
    sorted = Take(sorted, order);
  }
  ASSIGN_OR_RETURN(const Values both, Comparable(call, call.operands.first(2)));
  const Value& x = both[1];
  if (!NoIntegerHoldsBoth(sorted.dtype, x.dtype)) {
    return Search(sorted, Cast(x, Promote(sorted.dtype, x.dtype)), side == "right");
  }
  // An element whose top bit is set lies before all of the other dtype, or after all.
  const bool is_signed = KindOf(x.dtype) == Kind::kSigned;
  return Where(
      Less(Cast(x, DType::kInt64), 0), is_signed ? 0 : sorted.count(),
      Search(sorted, Cast(x, is_signed ? DType::kUint64 : DType::kInt64), side == "right"));
}

// Keys for the elements of `x` that order them as those of `reference` are ordered. For a complex
// number that is by its real part and then by its imaginary part, each of which counts by its rank.
Value KeysAmong(const Value& x, const Value& reference) {
  if (!IsComplex(x.dtype)) return KeysOf(x);
  const auto rank = [&](Value (*part)(const Value&)) {
    return Cast(Search(SortRows(part(reference)), part(x), false), DType::kUint32);
  };
  return Apply(kJoin, rank(RealPart), rank(ImaginaryPart));
}

// Of one axis. Real numbers are sorted without their indices, which is faster.
Value InOrder(const Value& x) {
  return IsComplex(x.dtype) ? Take(x, OrderOfAll(KeysAmong(x, x))) : SortRows(x);
}

absl::Status CheckRanksFit(const Value& reference) {
  if (!IsComplex(reference.dtype) || reference.count() <= UINT32_MAX) return absl::OkStatus();
  return Error(Reason::kLimit, "takes fewer than 2^32 complex numbers, not {}", reference.count());
}

Lowered IsIn(const OpCall& call) {
  ASSIGN_OR_RETURN(const Values both, Comparable(call, call.operands));
  // Then equal values have equal bits, with the top one clear.
  const bool signs_differ = NoIntegerHoldsBoth(both[0].dtype, both[1].dtype);
  const Value x =
      Cast(both[0], signs_differ ? DType::kInt64 : Promote(both[0].dtype, both[1].dtype));
  const Value set = Flatten(Cast(both[1], x.dtype));
  RETURN_IF_ERROR(CheckRanksFit(set));
  Value found = Filled(call.emit, {DType::kBool, x.shape()}, false);
  if (set.count() > 0) {
    const Value sorted = InOrder(set);
    // Without the last, so that the place is always one of the set's.
    const Value all_but_last = Slice(sorted, 0, 0, set.count() - 1);
    const Value place = IsComplex(x.dtype)
                            ? Search(KeysAmong(all_but_last, set), KeysAmong(x, set), false)
                            : Search(all_but_last, Widen(x), false);
    found = Equal(Take(sorted, place), x);
  }
  if (signs_differ) found = found & LessEqual(0, x);
  return call.Get<bool>("invert") ? Apply(kNot, found) : found;
}

bool NeedsIndices(const Op& op) {
  return std::ranges::any_of(op.outputs,
                             [](const Parameter& x) { return x.name.ends_with("indices"); });
}

// Keeps the elements' order or, if no indices are wanted, the sorted elements.
Measured MeasureUnique(const OpCall& call) {
  const Value flat = Flatten(call.operands[0]);
  const int64_t count = flat.count();
  RETURN_IF_ERROR(CheckRanksFit(flat));
  const Value order = NeedsIndices(call.op) ? OrderOfAll(KeysAmong(flat, flat)) : Value();
  const Value sorted = order.given() ? Take(flat, order) : InOrder(flat);
  const int64_t pairs = std::max<int64_t>(count - 1, 0);
  const Value is_first =
      Concat(std::array{Filled(call.emit, {DType::kBool, {count - pairs}}, true),
                        NotEqual(Slice(sorted, 0, 1, pairs), Slice(sorted, 0, 0, pairs))},
             0, DType::kBool);
  const auto [so_far, total] = CountTrue(is_first);
  return Measurement{total, {order.given() ? order : sorted, is_first, so_far}};
}

// Gives those of values, indices, inverse_indices and counts that the op's row names.
Lowered Unique(const OpCall& call) {
  const Value flat = Flatten(call.operands[0]);
  const int64_t count = flat.count();
  const Value& order = call.kept[0];
  const Value& is_first = call.kept[1];
  const Value starts = ListTrue(is_first, call.kept[2], call.extent);
  const Value firsts = Take(call.kept[0], starts);

  const auto inverse = [&] {
    const Value group = ScanAlong(kAdd, Cast(is_first, DType::kInt64), 0) - 1;
    return Reshape(Replace(FilledLike(order, 0), {{count}, {0}}, group, order),
                   call.operands[0].shape());
  };
  const auto counts = [&] {
    const Value end = Filled(call.emit, {DType::kInt64, {1}}, count);
    return Slice(Concat(std::array{starts, end}, 0, DType::kInt64), 0, 1, starts.count()) - starts;
  };
  Values results;
  for (const Parameter& output : call.op.outputs) {
    if (output.name == "values")
      results.push_back(NeedsIndices(call.op) ? Take(flat, firsts) : firsts);
    if (output.name == "indices") results.push_back(firsts);
    if (output.name == "inverse_indices") results.push_back(inverse());
    if (output.name == "counts") results.push_back(counts());
  }
  return results;
}

Op UniqueOp(std::string_view name, std::string_view summary, std::vector<Parameter> outputs) {
  return {.name = name,
          .summary = summary,
          .inputs = {"x"},
          .lower = Unique,
          .outputs = std::move(outputs),
          .measure = MeasureUnique};
}

}  // namespace

std::vector<Op> SortingOps() {
  using Spec = AttributeSpec;
  using enum Domain;
  const Spec axis = Spec::Defaulted("axis", -1);
  const std::vector order = {axis, Spec::Defaulted("descending", false),
                             Spec::Defaulted("stable", true)};
  return {
      {"sort",
       "x in order along an axis, with NaN last. It is always stable.",
       {"x"},
       order,
       Sorted<false>,
       kReal},
      {"argsort", "The indices that sort x along an axis.", {"x"}, order, Sorted<true>, kReal},
      {"top_k",
       "The k largest or smallest along an axis, best first and ties by index. NaN counts as "
       "largest.",
       {"x"},
       {Spec::Required("k", AttributeType::kInt), axis, Spec::Defaulted("largest", true)},
       TopK,
       kReal,
       {"values", "indices"}},
      {.name = "searchsorted",
       .summary =
           R"(Where each of x2 would go in the sorted x1: before its equals, or with "right" after.)",
       .inputs = {"x1", "x2", "sorter?"},
       .attributes = {Spec::Defaulted("side", "left")},
       .lower = SearchSorted,
       .dtypes = kReal,
       .promotes = true},
      {.name = "isin",
       .summary = "Whether each element of x1 equals any of x2.",
       .inputs = {"x1", "x2"},
       .attributes = {Spec::Defaulted("invert", false)},
       .lower = IsIn,
       .promotes = true},
      UniqueOp("unique_values", "The distinct elements of x, sorted. Each NaN is distinct.",
               {"values"}),
      UniqueOp("unique_counts", "unique_values, and how often each comes.", {"values", "counts"}),
      UniqueOp("unique_inverse", "unique_values, and which of them each element is.",
               {"values", "inverse_indices"}),
      UniqueOp(
          "unique_all",
          "unique_values, where each first comes in the flattened x, its inverse and its counts.",
          {"values", "indices", "inverse_indices", "counts"}),
  };
}

}  // namespace tensord
