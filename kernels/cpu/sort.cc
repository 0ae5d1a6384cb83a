// Sorting chunks of records, and merging them.
#include <array>
#include <atomic>
#include <functional>
#include <limits>
#include <utility>

#include <hwy/contrib/sort/vqsort.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// Of integers, for which stability means nothing.
template <class Record>
void SortAll(Record* records, int64_t count) {
  constexpr int64_t kWorthVectors = 16;
  if (count < kWorthVectors) return std::sort(records, records + count);
  if (std::is_sorted(records, records + count)) return;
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
    const auto differs = [&](T x) {
      const bool ties = math::IsNan(tie) ? math::IsNan(x) : x == 0;
      const bool is_other = BitCast<Key>(x) != BitCast<Key>(tie);
      return ties & is_other;
    };
    if (place == end) continue;
    if (std::count_if(in, in + count, differs) == 0) {
      std::fill(place, end, tie);
      continue;
    }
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
    const auto is_better = [bound](const Record& record) { return record < bound; };
    for (held = keep; next < count && held < room;) {
      next = std::find_if(records + next, records + count, is_better) - records;
      if (next < count) records[held++] = records[next++];
    }
  }
  SortAll(records, held);
}

// Threads take batches of chunks in turn. A batch's records are sorted in the result if they can
// be. Otherwise a band of them is in the thread's scratch memory, and more are in the workspace.
template <class Record>
class ChunkSorter {
 public:
  ChunkSorter(const Sort& sort, const MapProgram& program, const Processor& processor)
      : span_(sort.span),
        keep_(sort.keep),
        interpreter_(program, processor.kernels),
        in_result_(keep_ == span_.chunk && !NativeFloat<Record>),
        chunks_(span_.outer * span_.chunks()),
        batch_(std::clamp<int64_t>(kBatchRecords / span_.chunk, 1, chunks_)),
        threads_(std::min<int64_t>(processor.threads, DivideRoundingUp(chunks_, batch_))) {}

  size_t workspace_bytes() const {
    return in_result_ || BatchSize() <= kBand ? 0 : threads_ * BatchSize() * sizeof(Record);
  }

  void operator()(const Launch& launch) const {
    std::atomic<int64_t> next = 0;
    launch.team.ParallelFor(threads_, [&](int64_t thread, int64_t /*end*/) {
      for (int64_t first = 0; (first = next.fetch_add(batch_)) < chunks_;) {
        if (launch.stop.stop_requested()) return;
        SortBatch(first, std::min(first + batch_, chunks_), RoomFor(first, thread, launch), launch);
      }
    });
  }

 private:
  static constexpr int64_t kBatchRecords = 1 << 13;

  int64_t BatchSize() const { return batch_ * span_.chunk; }

  Record* RoomFor(int64_t first, int64_t thread, const Launch& launch) const {
    if (in_result_) return reinterpret_cast<Record*>(launch.output) + PositionOf(first);
    if (BatchSize() <= kBand) return reinterpret_cast<Record*>(Scratch(kBand * sizeof(Record)));
    return reinterpret_cast<Record*>(launch.addresses.workspace) + thread * BatchSize();
  }

  int64_t PositionOf(int64_t chunk) const {
    return chunk / span_.chunks() * span_.length + chunk % span_.chunks() * span_.chunk;
  }

  void SortBatch(int64_t first, int64_t end, Record* records, const Launch& launch) const {
    constexpr int64_t kSlice = 1 << 14;  // Between looks for a stop: the keys may be costly.
    const int64_t begin = PositionOf(first);
    const int64_t total = PositionOf(end) - begin;
    for (int64_t done = 0; done < total; done += kSlice) {
      if (launch.stop.stop_requested()) return;
      interpreter_.Run(launch.buffers, begin + done, std::min(kSlice, total - done),
                       reinterpret_cast<std::byte*>(records + done));
    }
    const int64_t in_a_row = span_.chunks();
    for (int64_t index = first; index < end; ++index) {
      const int64_t length = span_.LengthOf(index % in_a_row);
      Record* const kept = reinterpret_cast<Record*>(launch.output) +
                           index / in_a_row * span_.Kept(keep_) + index % in_a_row * keep_;
      if constexpr (NativeFloat<Record>) {
        SortFloats(records, length, kept);
      } else {
        SortBest(records, length, keep_);
        if (!in_result_) std::copy_n(records, std::min(length, keep_), kept);
      }
      records += length;
    }
  }

  Span span_;
  int64_t keep_;
  Interpreter interpreter_;
  bool in_result_;
  int64_t chunks_;
  int64_t batch_;
  int64_t threads_;
};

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

// Copies what comes from one side alone, as all does if the records were sorted or are much alike.
template <class Record>
void CopyLeadingRuns(MergePiece& piece, const Record* in, Record* out) {
  Merger at(in, piece.middle, piece.size, piece.begin);
  while (piece.begin < piece.end) {
    const int64_t count = std::min<int64_t>(1024, piece.end - piece.begin);
    const bool from_left =
        at.left + count <= at.middle &&
        (at.right == at.size || !Precedes(in[at.right], in[at.left + count - 1]));
    const bool from_right =
        at.right + count <= at.size &&
        (at.left == at.middle || Precedes(in[at.right + count - 1], in[at.left]));
    if (!from_left && !from_right) return;
    int64_t& next = from_left ? at.left : at.right;
    std::copy_n(in + next, count, out + piece.begin);
    next += count;
    piece.begin += count;
  }
}

template <class Record>
void MergeChunks(const Merge& merge, const Launch& launch) {
  constexpr int64_t kPiece = 1 << 17;
  const Span& span = merge.span;
  const int64_t pieces = DivideRoundingUp(merge.keep, kPiece);
  const int64_t work = std::min(merge.keep, kPiece) * 8;
  launch.InParallel(span.outer * span.chunks() * pieces, work, [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      MergePiece piece(span, merge.keep, kPiece, index);
      if (piece.begin >= piece.end) continue;
      const Record* const in = reinterpret_cast<const Record*>(launch.buffers[0]) + piece.in;
      Record* const out = reinterpret_cast<Record*>(launch.output) + piece.out;
      CopyLeadingRuns(piece, in, out);
      if (piece.begin < piece.end) MergeInParts(piece, in, out, std::make_index_sequence<6>());
    }
  });
}

template <class Visitor>
Prepared VisitRecord(DType dtype, const Visitor& visitor) {
  if (dtype == kWideRecord) return visitor(WideRecord{});
  return Visit(dtype, [&]<class T>(T) {
    if constexpr (math::Real<T> && sizeof(T) >= 4) return visitor(T{});
    return Prepared();
  });
}

}  // namespace

Prepared Prepare(const Sort& sort, const Kernel& kernel, const Processor& processor) {
  const MapProgram& program = kernel.stages[0].program;
  return VisitRecord(program.result_dtype(), [&]<class T>(T) {
    const ChunkSorter<T> sorter(sort, program, processor);
    return Prepared{sorter, sorter.workspace_bytes()};
  });
}

Prepared Prepare(const Merge& merge, const Kernel& kernel, const Processor& /*processor*/) {
  return VisitRecord(kernel.stages[0].operands[0].dtype,
                     [&]<class T>(T) { return Prepared{std::bind_front(MergeChunks<T>, merge)}; });
}

}  // namespace tensord::cpu
