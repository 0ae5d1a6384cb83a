// How reductions, scans and sorts divide their work, and the steps that both devices share.
#pragma once

#include "kernels/core/scalar_math.h"

namespace tensord {

// Elements seen as an array of shape [outer, length, inner]. Work runs along the middle axis, which
// is cut into chunks. Each chunk is done by itself, and later kernels combine the results, so a
// device needs no order among its threads.
struct Span {
  int64_t outer;
  int64_t length;
  int64_t inner;
  // The last may be shorter.
  int64_t chunk;

  int64_t chunks() const { return (length + chunk - 1) / chunk; }
  int64_t LengthOf(int64_t index) const { return Smaller(chunk, length - index * chunk); }
  // What is left of `length` if each chunk keeps at most `keep`, which is at most `chunk`.
  int64_t Kept(int64_t keep) const { return length / chunk * keep + Smaller(length % chunk, keep); }

  static int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }
  bool operator==(const Span&) const = default;
};

// How a scan keeps its running total of T: wide enough that a sum neither stalls nor overflows on
// the way to a result that fits.
template <class Fn, class T>
struct Running {
  using Wide = Either<kSame<T, float>, double, Either<kSame<T, Complex64>, Complex128, T>>;
  using Total = Either<kSame<Fn, math::Add>, Wide, T>;
  static Total From(T x) { return CastTo<Total>(x); }
  static T Result(Total total) { return CastTo<T>(total); }
};

// No type is wider, so the sum is kept twice: as it is, and scaled down for when that overflows.
template <>
struct Running<math::Add, double> {
  using Total = Complex128;
  static Total From(double x) { return {x, x * 0x1p-64}; }
  static double Result(Total total) {
    return complex_math::IsFinite(total.re) ? total.re : total.im * 0x1p64;
  }
};

// What turns a chunk's own running totals into those of its whole row.
template <class Fn, class Total>
struct Carry {
  static constexpr bool kRounds = kSame<Fn, math::Add> && !Integer<Total>;

  // The row's totals where the chunk starts and ends, and the chunk's own. Only a sum of floats
  // needs the last two.
  Total start;
  Total end;
  Total own;

  // `end` was added up in another order, so `start + own` may miss it by a rounding error. A sum
  // that meets it exactly, and does not pass it on the way, never moves against the sign of a term.
  Total operator()(Total local) const {
    if constexpr (!kRounds) {
      return Fn::Of(start, local);
    } else if constexpr (ComplexFloat<Total>) {
      using Part = Carry<Fn, double>;
      return {Part{start.re, end.re, own.re}(local.re), Part{start.im, end.im, own.im}(local.im)};
    } else {
      const Total sum = start + local;
      return local == own || (local < own && sum > end) || (local > own && sum < end) ? end : sum;
    }
  }

  // Whether combining with `start` is all that it does.
  bool is_plain() const { return !kRounds || math::Equal::Of(Fn::Of(start, own), end); }
};

// The order of sorted records. Among floats the two zeros tie, and so do NaNs, which come last.
template <class Record>
inline bool Precedes(const Record& a, const Record& b) {
  if constexpr (NativeFloat<Record>) {
    return !(a >= b) & (a == a);
  } else {
    return a < b;
  }
}

// The stable merge of two sorted runs, `run[0..middle)` and `run[middle..size)`, from its record
// `begin` on. Threads may each take a range.
template <class Record, class Index>
struct Merger {
  const Record* run;
  Index middle;
  Index size;
  // The next record of each run.
  Index left;
  Index right;

  Merger(const Record* run, Index middle, Index size, Index begin)
      : run(run), middle(middle), size(size) {
    left = begin > size - middle ? begin - (size - middle) : 0;
    for (Index most = begin < middle ? begin : middle; left < most;) {
      const Index guess = left + (most - left) / 2;
      if (Precedes(run[middle + begin - guess - 1], run[guess])) {
        most = guess;
      } else {
        left = guess + 1;
      }
    }
    right = middle + begin - left;
  }

  // Writes the records from here up to `end` to their places in `out`.
  void WriteUpTo(Index end, Record* out) {
    Index at = left + right - middle;
    while (at < end && left < middle && right < size) {
      // Arithmetic, since a branch here is a coin toss.
      const Index from_right = Precedes(run[right], run[left]);
      out[at++] = run[left + (-from_right & (right - left))];
      left += 1 - from_right;
      right += from_right;
    }
    for (Index rest = left < middle ? left : right; at < end;) out[at++] = run[rest++];
  }
};

// Of a Merge whose kept records are cut into pieces of one size within each chunk, one piece.
struct MergePiece {
  // Where its chunk starts in the operand and in the result.
  int64_t in;
  int64_t out;
  // Within the chunk. Beyond the last piece, `end` is at most `begin`.
  int64_t middle;
  int64_t size;
  int64_t begin;
  int64_t end;

  MergePiece(const Span& span, int64_t keep, int64_t piece, int64_t index) {
    const int64_t pieces = (keep + piece - 1) / piece;
    const int64_t row = index / pieces / span.chunks();
    const int64_t chunk = index / pieces % span.chunks();
    in = row * span.length + chunk * span.chunk;
    out = row * span.Kept(keep) + chunk * keep;
    size = span.LengthOf(chunk);
    middle = Span::Smaller(span.chunk / 2, size);
    begin = index % pieces * piece;
    end = row < span.outer ? Span::Smaller(begin + piece, Span::Smaller(size, keep)) : 0;
  }
};

}  // namespace tensord
