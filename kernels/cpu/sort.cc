// Sorting chunks of records, and merging them.
#include <array>
#include <functional>
#include <limits>
#include <utility>

#include <hwy/contrib/sort/vqsort.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// Of integers, for which stability means nothing.
template <class Record>
void SortAll(Record* records, int64_t count) {
  constexpr int64_t kWorthVectors = 16;
  if (count < kWorthVectors) return std::sort(records, records + count);
  thread_local const hwy::Sorter kSorter;
  kSorter(reinterpret_cast<Either<sizeof(Record) == 16, hwy::uint128_t, Record>*>(records), count,
          hwy::SortAscending());
}

// Floats are sorted as their keys. Only zeros and NaNs tie without being the same, and those are
// then copied over their places in the order that they had.
template <NativeFloat T>
void SortFloats(const T* in, int64_t count, T* out) {
  using Key = BitsOf<T>;
  constexpr Key kTop = math::kTopBit<Key>;
  Key* const keys = reinterpret_cast<Key*>(out);
  std::transform(in, in + count, keys, math::OrderKey::Of<T>);
  SortAll(keys, count);
  std::transform(keys, keys + count, keys,
                 [](Key key) { return key ^ (key < kTop ? ~Key{0} : kTop); });
  for (const T tie : {T{0}, std::numeric_limits<T>::quiet_NaN()}) {
    auto [place, end] = std::equal_range(out, out + count, tie, Precedes<T>);
    for (const T* next = in; place < end; ++next) {
      *place = *next;
      place += math::IsNan(tie) ? math::IsNan(*next) : *next == 0;
    }
  }
}

// Leaves the smallest `keep` at the front, in order. Few get past the bound, so this is one pass.
template <class Record>
void SortBest(Record* records, int64_t count, int64_t keep) {
  const int64_t room = 2 * keep + 64;
  int64_t held = std::min(count, room);
  for (int64_t next = held; next < count;) {
    std::nth_element(records, records + keep - 1, records + held);
    const Record bound = records[keep - 1];
    for (held = keep; next < count && held < room; ++next) {
      if (records[next] < bound) records[held++] = records[next];
    }
  }
  SortAll(records, held);
}

template <class Record>
void SortChunks(const Sort& sort, const Job& job) {
  constexpr int64_t kSlice = 1 << 14;  // Between looks for a stop: the keys may be costly.
  const Interpreter interpreter(job.stage.program, job.kernels);
  const Span& span = sort.span;
  const int64_t chunks = span.chunks();
  const auto position_of = [&](int64_t index) {
    return index / chunks * span.length + index % chunks * span.chunk;
  };
  job.InParallel(span.outer * chunks, span.chunk * 16, [&](int64_t first, int64_t count) {
    const int64_t begin = position_of(first);
    const int64_t total = position_of(first + count) - begin;
    auto* const out = reinterpret_cast<Record*>(job.output);
    const bool in_place = sort.keep == span.chunk && !NativeFloat<Record>;
    Record* records =
        in_place ? out + begin : reinterpret_cast<Record*>(Scratch(total * sizeof(Record)));
    for (int64_t done = 0; done < total; done += kSlice) {
      if (job.stop.stop_requested()) return;
      interpreter.Run(job.buffers, begin + done, std::min(kSlice, total - done),
                      reinterpret_cast<std::byte*>(records + done));
    }
    for (int64_t index = first; index < first + count; ++index) {
      const int64_t length = span.LengthOf(index % chunks);
      Record* const kept = out + index / chunks * span.Kept(sort.keep) + index % chunks * sort.keep;
      if constexpr (NativeFloat<Record>) {
        SortFloats(records, length, kept);
      } else {
        SortBest(records, length, sort.keep);
        if (!in_place) std::copy_n(records, std::min(length, sort.keep), kept);
      }
      records += length;
    }
  });
}

template <class Record>
int64_t EndOfNumbers(const Record* in, int64_t begin, int64_t end) {
  if constexpr (NativeFloat<Record>) {
    return std::partition_point(in + begin, in + end, std::not_fn(math::IsNan<Record>)) - in;
  }
  return end;
}

// Each step of a merge waits for the last, so several parts of the piece take turns.
template <class Record, size_t... kPart>
void MergeInParts(const MergePiece& piece, const Record* in, Record* out,
                  std::index_sequence<kPart...> /*parts*/) {
  const int64_t part = (piece.end - piece.begin) / int64_t{sizeof...(kPart)};
  const auto start = [&](size_t i) { return piece.begin + static_cast<int64_t>(i) * part; };
  std::array parts = {Merger(in, piece.middle, piece.size, start(kPart))...};
  // Up to the NaNs, a plain comparison will do.
  const int64_t left_end = EndOfNumbers(in, 0, piece.middle);
  const int64_t right_end = EndOfNumbers(in, piece.middle, piece.size);
  const auto next = [in](int64_t& left, int64_t& right) {
    const Record a = in[left];
    const Record b = in[right];
    const int64_t from_right = b < a;
    const Record first =
        sizeof(Record) <= 8 ? std::min(a, b) : in[left + (-from_right & (right - left))];
    left += 1 - from_right;
    right += from_right;
    return first;
  };
  for (int64_t done = 0, steps = 1; steps > 0;) {
    steps = std::min(
        {part - done, std::min(left_end - parts[kPart].left, right_end - parts[kPart].right)...});
    for (const int64_t end = done + steps; done < end; ++done) {
      ((out[start(kPart) + done] = next(parts[kPart].left, parts[kPart].right)), ...);
    }
  }
  (parts[kPart].WriteUpTo(kPart + 1 < parts.size() ? start(kPart + 1) : piece.end, out), ...);
}

template <class Record>
void MergeChunks(const Merge& merge, const Job& job) {
  constexpr int64_t kPiece = 1 << 15;
  const Span& span = merge.span;
  const int64_t pieces = DivideRoundingUp(merge.keep, kPiece);
  const int64_t work = std::min(merge.keep, kPiece) * 8;
  job.InParallel(span.outer * span.chunks() * pieces, work, [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      const MergePiece piece(span, merge.keep, kPiece, index);
      if (piece.begin >= piece.end) continue;
      MergeInParts(piece, reinterpret_cast<const Record*>(job.buffers[0]) + piece.in,
                   reinterpret_cast<Record*>(job.output) + piece.out,
                   std::make_index_sequence<6>());
    }
  });
}

template <class Visitor>
void VisitRecord(DType dtype, const Visitor& visitor) {
  Visit(dtype, [&]<class T>(T) {
    if constexpr (kSame<T, Complex128>) visitor(WideRecord{});
    if constexpr (math::Real<T> && sizeof(T) >= 4) visitor(T{});
  });
}

}  // namespace

void Compute(const Sort& sort, const Job& job) {
  VisitRecord(job.stage.program.result_dtype(), [&]<class T>(T) { SortChunks<T>(sort, job); });
}

void Compute(const Merge& merge, const Job& job) {
  VisitRecord(job.stage.operands[0].dtype, [&]<class T>(T) { MergeChunks<T>(merge, job); });
}

}  // namespace tensord::cpu
