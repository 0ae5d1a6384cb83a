#include "kernels/ops/along.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"

namespace tensord {
namespace {

int64_t ProductOf(const Shape& shape, int64_t begin, int64_t end) {
  return ElementCount({shape.begin() + begin, shape.begin() + end});
}

// Along the axes from `begin` up to `end`, as one chunk.
Span SpanOf(const Shape& shape, int64_t begin, int64_t end) {
  const int64_t length = ProductOf(shape, begin, end);
  return {ProductOf(shape, 0, begin), length, ProductOf(shape, end, std::ssize(shape)), length};
}

int64_t PowerOfTwoFrom(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

// Whole rows if they fit in cache and can fill the device; else hundreds of chunks. A device adds
// up to 64 elements of a column in turn, which is too few for a sum to stall.
int64_t ReductionChunk(const Span& span, const Abilities& abilities) {
  constexpr int64_t kTile = 1 << 14;
  if (span.inner > 1) return std::max<int64_t>(kTile / PowerOfTwoFrom(span.inner), 64);
  if (span.length <= (span.outer >= abilities.rows_at_once ? kLongestRow : kTile))
    return span.length;
  return std::clamp(PowerOfTwoFrom(span.outer * span.length / 512), kTile / 4, kTile);
}

Span ChunksOfAScan(const Shape& shape, int64_t axis) {
  Span span = SpanOf(shape, axis, axis + 1);
  span.chunk = std::min(span.length, std::max<int64_t>(4096 / span.inner, 256));
  return span;
}

Shape ShapeOfTotals(const Span& span) { return {span.outer, span.chunks(), span.inner}; }

Value ReduceChunks(Opcode combine, const Value& x, const Span& span, bool masked = false) {
  return x.emit->Run(Reduce{span, combine, masked}, {x.dtype, ShapeOfTotals(span)}, {&x, 1});
}

// Calls `round(span)` for each step of a reduction, and returns the result's shape. It takes each
// run of neighbouring axes in turn, from the last, so no elements are moved for it.
Shape ForEachRound(const Value& x, const Axes& axes, int64_t longest_chunk,
                   absl::FunctionRef<void(const Span&)> round) {
  const Abilities& abilities = x.emit->abilities();
  Shape shape = x.shape();
  const bool is_empty = ElementCount(shape) == 0;
  for (int64_t end = std::ssize(shape); end > 0;) {
    int64_t begin = end;
    while (begin > 0 && (axes[begin - 1] || shape[begin - 1] == 1)) --begin;
    for (Span span = SpanOf(shape, begin, end); span.length > 1 && !is_empty;) {
      span.chunk = std::min({span.length, ReductionChunk(span, abilities), longest_chunk});
      round(span);
      span.length = span.chunks();
    }
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
    end = begin - 1;
  }
  return shape;
}

Value Reduced(Opcode combine, Value x, const Axes& axes, bool masked) {
  const Shape shape = ForEachRound(x, axes, kLongestRow, [&](const Span& span) {
    x = ReduceChunks(combine, x, span, std::exchange(masked, false));
  });
  if (x.count() == 0) return Filled(*x.emit, {x.dtype, shape}, combine == Opcode::kAdd ? 0 : 1);
  return Reshape(x, shape);
}

// `totals` are the primitive's operands.
Value ScanChunks(Opcode combine, const Value& x, const Span& span, std::vector<Value> totals = {}) {
  totals.insert(totals.begin(), x);
  return x.emit->Run(Scan{span, combine}, {x.dtype, x.shape()}, totals);
}

// Calls itself on the chunks' totals, which are at least 256 times fewer.
Value Scanned(Opcode combine, const Value& x, int64_t axis) {
  const Span span = ChunksOfAScan(x.shape(), axis);
  if (span.chunks() == 1) return ScanChunks(combine, x, span);
  if (!IsInexact(x.dtype) || combine != Opcode::kAdd) {  // Nothing rounds.
    return ScanChunks(combine, x, span, {Scanned(combine, ReduceChunks(combine, x, span), 1)});
  }
  const DType running = x.dtype == DType::kFloat32 ? DType::kFloat64 : DType::kComplex128;
  const Value own = x.emit->Run(Scan{span, combine, Scan::Gives::kChunkTotals},
                                {running, ShapeOfTotals(span)}, {&x, 1});
  return ScanChunks(combine, x, span, {Scanned(combine, own, 1), own});
}

// significand * 2 ** exponent: a float64 or complex128 with an int64's range of exponents.
struct Unbounded {
  // A significand's size is from 1 up to 2 ** 1.5, so a double holds the product of this many.
  static constexpr int64_t kFactors = 512;

  Value significand;
  Value exponent;

  static Value Shifted(const Value& x, const Value& exponent) {
    return PartByPart(
        x, [&](const Value& part) { return Apply(Opcode::kLdexp, part, InDouble(exponent)); });
  }

  static Unbounded Of(const Value& x) {
    using enum Opcode;
    if (!IsComplex(x.dtype)) return {Apply(kSignificand, x), Apply(kExponent, x)};
    const Value real = Apply(kAbs, RealPart(x));
    const Value exponent = Apply(kExponent, Maximum(real, Apply(kAbs, ImaginaryPart(x))));
    return {Shifted(x, -exponent), exponent};
  }

  Value Rounded() const { return Shifted(significand, exponent); }

  Unbounded Normalized() const {
    const Unbounded parts = Of(significand);
    return {parts.significand, parts.exponent + exponent};
  }

  Unbounded ChunkProducts(const Span& span) const {
    return {ReduceChunks(Opcode::kMultiply, significand, span),
            ReduceChunks(Opcode::kAdd, exponent, span)};
  }

  Unbounded RunningProducts(int64_t axis) const {
    Span span = ChunksOfAScan(significand.shape(), axis);
    span.chunk = std::min(span.chunk, kFactors);
    if (span.chunks() == 1) {
      return {ScanChunks(Opcode::kMultiply, significand, span),
              ScanChunks(Opcode::kAdd, exponent, span)};
    }
    const Unbounded ends = ChunkProducts(span).Normalized().RunningProducts(1).Normalized();
    return {ScanChunks(Opcode::kMultiply, significand, span, {ends.significand}),
            ScanChunks(Opcode::kAdd, exponent, span, {ends.exponent})};
  }
};

// One pass for the extreme, and one for where it stands. If it is NaN, it stands at each NaN.
Value SearchForExtreme(Opcode combine, const Value& x, int64_t axis) {
  Axes axes(x.rank());
  axes[axis] = true;
  const int64_t extent = x.shape()[axis];
  const Value equal = Equal(x, ReduceOver(combine, x, axes));
  const Value index =
      IndicesAlong(*x.emit, x.shape(), axis, extent <= INT32_MAX ? DType::kInt32 : DType::kInt64);
  const Value candidates =
      Where(IsInexact(x.dtype) ? equal | NotEqual(x, x) : equal, index, extent);
  return Cast(ReduceOver(Opcode::kMinimum, candidates, axes), DType::kInt64);
}

// The first `keep` along the last axis, of shape [rows, keep].
Value SortRecords(Value records, int64_t keep, bool indexed) {
  Emitter& emit = *records.emit;
  Span span = SpanOf(records.shape(), records.rank() - 1, records.rank());
  const auto run = [&](auto primitive) {
    span.length = span.Kept(primitive.keep);
    records = emit.Run(primitive, {records.dtype, {span.outer, span.length}}, {&records, 1});
  };

  // A pass by radix costs no more than a round of merges, so whichever takes fewer is chosen.
  const Abilities& abilities = emit.abilities();
  const size_t passes = SizeOf(records.dtype) / (indexed ? 2 : 1);
  if (abilities.sorts_by_radix && keep == span.length &&
      span.length > abilities.sorted_at_once << (passes - 1)) {
    run(Sort{span, keep, indexed});
    return records;
  }

  // While the best few are wanted, each round keeps them from each chunk and forgets the rest.
  // There are at least two chunks if that is worth a second thread.
  const int64_t half = std::max<int64_t>(PowerOfTwoFrom(span.outer * span.length / 2), 1 << 15);
  const int64_t chunk =
      std::min({abilities.sorted_at_once, 64 * std::clamp<int64_t>(keep, 256, INT32_MAX), half});
  int64_t chunks = 0;
  do {
    span.chunk = std::min(chunk, span.length);
    chunks = span.chunks();
    run(Sort{span, std::min(keep, span.chunk)});
  } while (chunks > 1 && 4 * keep <= chunk);
  for (; chunks > 1; chunks = DivideRoundingUp(chunks, 2)) {
    span.chunk = 2 * std::min(keep, span.chunk);
    run(Merge{span, std::min(keep, span.chunk)});
  }
  return records;
}

}  // namespace

int64_t CountOver(const Shape& shape, const Axes& axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= axes[axis] ? shape[axis] : 1;
  return count;
}

Value ReduceOver(Opcode combine, const Value& x, const Axes& axes) {
  return Reduced(combine, x, axes, /*masked=*/false);
}

Value MaskedSumOver(const Value& mask, const Value& x, const Axes& axes) {
  return Reduced(Opcode::kAdd, Where(mask, x, 0), axes, /*masked=*/true);
}

Value ProductOver(const Value& x, const Axes& axes) {
  if (!IsInexact(x.dtype)) return ReduceOver(Opcode::kMultiply, x, axes);
  if (x.count() == 0) return ReduceOver(Opcode::kMultiply, InDouble(x), axes);
  Unbounded product = Unbounded::Of(InDouble(x));
  bool is_normal = true;
  const Shape shape = ForEachRound(x, axes, Unbounded::kFactors, [&](const Span& span) {
    product =
        (std::exchange(is_normal, false) ? product : product.Normalized()).ChunkProducts(span);
  });
  return Reshape(product.Rounded(), shape);
}

Value ReduceChunksAlong(Opcode combine, const Value& x, int64_t axis, int64_t chunk) {
  Span span = SpanOf(x.shape(), axis, axis + 1);
  span.chunk = chunk;
  Shape shape = x.shape();
  shape[axis] = span.chunks();
  return Reshape(ReduceChunks(combine, x, span), shape);
}

// A long row is read once, for its chunks' extremes. Then only the first best chunk is searched.
Value FirstExtreme(Opcode combine, const Value& x, int64_t axis) {
  Span span = SpanOf(x.shape(), axis, axis + 1);
  if (span.inner > 1 || span.length <= kLongestRow || x.count() == 0)
    return SearchForExtreme(combine, x, axis);
  span.chunk = 4096;
  const Value extremes = ReduceChunksAlong(combine, x, axis, span.chunk);
  // The last chunk is moved back to be whole. What it then gains is worse than its own best.
  const Value start =
      Minimum(FirstExtreme(combine, extremes, axis) * span.chunk, span.length - span.chunk);
  Shape shape = x.shape();
  shape[axis] = span.chunk;
  const Value chunk = TakeAlong(x, start + IndicesAlong(*x.emit, shape, axis), axis);
  return start + SearchForExtreme(combine, chunk, axis);
}

Value ScanAlong(Opcode combine, const Value& x, int64_t axis) {
  if (x.count() == 0 || x.shape()[axis] == 1) return x;
  if (combine == Opcode::kMultiply && IsInexact(x.dtype)) {
    return Unbounded::Of(InDouble(x)).RunningProducts(axis).Rounded();
  }
  if (x.dtype != DType::kComplex128) return Scanned(combine, x, axis);
  // It has no wider type, and each part needs the room that a float64 gets.
  return PartByPart(x, [&](const Value& part) { return Scanned(combine, part, axis); });
}

TrueCounts CountTrue(const Value& mask) {
  if (mask.count() == 0) {
    const Value zero = Filled(*mask.emit, {DType::kInt64, {}}, 0);
    return {zero, zero};
  }
  const Span span = ChunksOfAScan(mask.shape(), 0);
  // A chunk's count fits in 16 bits, of which a vector holds four times as many.
  const Value counts = ReduceChunks(Opcode::kAdd, Cast(mask, DType::kUint16), span);
  const Value so_far = Flatten(ScanAlong(Opcode::kAdd, Cast(counts, DType::kInt64), 1));
  return {so_far, Slice(so_far, 0, span.chunks() - 1, 1)};
}

Value ListTrue(const Value& mask, const Value& so_far, int64_t total) {
  if (total == 0) return Counting(*mask.emit, 0);
  const Span span = ChunksOfAScan(mask.shape(), 0);
  std::vector operands = {mask};
  if (span.chunks() > 1) operands.push_back(so_far);
  return mask.emit->Run(Scan{span, Opcode::kAdd, Scan::Gives::kPlacesOfOnes},
                        {DType::kInt64, {total}}, operands);
}

// Counted from the least and without a sign, those below the range lie above it too.
absl::StatusOr<bool> RequireAll(const Value& integers, const Requirement& requirement) {
  Value distinct = integers;  // What a broadcast repeats needs looking at only once.
  for (int64_t axis = 0; axis < integers.rank(); ++axis) {
    if (integers.layout.strides[axis] == 0) distinct.layout.shape[axis] = 1;
  }
  if (integers.count() == 0) return true;
  ASSIGN_OR_RETURN(const bool settled, integers.emit->RequireOnHost(distinct, requirement));
  if (settled) return true;

  const bool is_signed = KindOf(integers.dtype) == Kind::kSigned;
  const DType wide = is_signed ? DType::kInt64 : DType::kUint64;
  const int64_t least = is_signed ? requirement.least : std::max<int64_t>(requirement.least, 0);
  const Value above_least = least == 0 ? Cast(distinct, wide) : Cast(distinct, wide) - least;
  const auto diagnosis = [=](uint64_t status) {
    const uint64_t integer = status + least;
    return requirement.Check(wide, reinterpret_cast<const std::byte*>(&integer));
  };
  integers.emit->RunForAll(Check{static_cast<uint64_t>(requirement.most - least)}, {},
                           {&above_least, 1}, diagnosis);
  return false;
}

// A key joined with its index is a record that no other equals.
Value OrderOf(const Value& keys, int64_t keep) {
  Shape shape = keys.shape();
  shape.back() = keep;
  if (ElementCount(shape) == 0) return Filled(*keys.emit, {DType::kInt64, shape}, 0);
  const DType half = keys.shape().back() >> 32 == 0 ? keys.dtype : DType::kUint64;
  const Value indices = IndicesAlong(*keys.emit, keys.shape(), keys.rank() - 1, half);
  const Value records =
      SortRecords(Apply(Opcode::kJoin, Cast(keys, half), indices), keep, /*indexed=*/true);
  return Reshape(Apply(Opcode::kLowHalf, records), shape);
}

Value SortRows(const Value& x) {
  if (x.count() == 0 || x.shape().back() == 1) return x;
  const DType wide = SizeOf(x.dtype) >= 4 ? x.dtype
                     : IsHalf(x.dtype)    ? DType::kFloat32
                                          : DType::kInt32;
  const Value sorted = SortRecords(Cast(x, wide), x.shape().back(), /*indexed=*/false);
  return Cast(Reshape(sorted, x.shape()), x.dtype);
}

// Every element takes the same steps of a binary search, so that they are a map, and many are under
// way at once.
Value Search(const Value& sorted, const Value& x, bool after_equals) {
  const auto key_of = [&](const Value& value) {
    return IsInexact(x.dtype) ? Apply(Opcode::kOrderKey, Cast(value, x.dtype))
                              : Cast(value, x.dtype);
  };
  const Value key = key_of(x);
  Value found = Filled(*x.emit, {DType::kInt64, x.shape()}, 0);
  const int64_t last = sorted.rank() - 1;
  for (int64_t left = sorted.shape()[last]; left > 0; left /= 2) {
    const int64_t step = left - left / 2;
    const Value table = Slice(sorted, last, step - 1, 1);
    const Value probe = key_of(last == 0 ? Take(table, found) : TakeAlong(table, found, last));
    found = Where(after_equals ? LessEqual(probe, key) : Less(probe, key), found + step, found);
  }
  return found;
}

}  // namespace tensord
