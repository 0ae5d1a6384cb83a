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

// Of the merge of two sorted runs, `run[0..middle)` and `run[middle..size)`, writes the records
// from `begin` up to `end` to their places in `out`. Threads may each take a range.
template <class Record, class Index>
inline void MergeRange(const Record* run, Index middle, Index size, Record* out, Index begin,
                       Index end) {
  // How many of the first `begin` records come from the left run.
  Index left = begin > size - middle ? begin - (size - middle) : 0;
  for (Index most = begin < middle ? begin : middle; left < most;) {
    const Index guess = left + (most - left) / 2;
    if (run[guess] < run[middle + begin - guess - 1]) {
      left = guess + 1;
    } else {
      most = guess;
    }
  }
  Index right = middle + begin - left;
  for (; begin < end && left < middle && right < size; ++begin) {
    // Arithmetic, since a branch here is a coin toss.
    const Index from_right = run[right] < run[left];
    out[begin] = run[left + (-from_right & (right - left))];
    left += 1 - from_right;
    right += from_right;
  }
  for (Index rest = left < middle ? left : right; begin < end;) out[begin++] = run[rest++];
}

// Of a Merge whose kept records are cut into pieces of one size within each chunk, does one piece.
template <class Record>
inline void MergePiece(const Span& span, int64_t keep, int64_t piece, int64_t index,
                       const Record* in, Record* out) {
  const int64_t pieces = (keep + piece - 1) / piece;
  const int64_t row = index / pieces / span.chunks();
  const int64_t chunk = index / pieces % span.chunks();
  const int64_t begin = index % pieces * piece;
  const int64_t size = span.LengthOf(chunk);
  const int64_t end = Span::Smaller(begin + piece, Span::Smaller(size, keep));
  if (row >= span.outer || begin >= end) return;
  MergeRange(in + row * span.length + chunk * span.chunk, Span::Smaller(span.chunk / 2, size), size,
             out + row * span.Kept(keep) + chunk * keep, begin, end);
}

}  // namespace tensord
