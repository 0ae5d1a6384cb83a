// How reductions, scans and sorts divide their work, and the steps that both devices share.
#pragma once

#include "kernels/core/elements.h"

namespace tensord {

// Elements seen as an array of shape [outer, length, inner]. Work runs along the middle axis, which
// is cut into chunks that know nothing of each other. The planner joins their results, so a device
// needs no memory of its own and no order among its threads.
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

// The type in which a scan of T keeps its running total, wide enough not to stall.
template <class T>
using Running = Either<kSame<T, float>, double, Either<kSame<T, Complex64>, Complex128, T>>;

// What the opcode Join makes of two uint64.
struct alignas(16) WideRecord {
  uint64_t low;
  uint64_t high;

  bool operator<(const WideRecord& other) const {
    return (high < other.high) | ((high == other.high) & (low < other.low));
  }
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
