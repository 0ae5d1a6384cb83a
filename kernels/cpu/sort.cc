// Sorting chunks of records, and merging them.
#include <hwy/contrib/sort/vqsort.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

template <class Record>
void SortAll(Record* records, int64_t count) {
  constexpr int64_t kWorthVectors = 16;
  if (count < kWorthVectors) return std::sort(records, records + count);
  thread_local const hwy::Sorter kSorter;
  kSorter(reinterpret_cast<Either<sizeof(Record) == 8, uint64_t, hwy::uint128_t>*>(records), count,
          hwy::SortAscending());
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
    const bool keeps_all = sort.keep == span.chunk;
    Record* records =
        keeps_all ? out + begin : reinterpret_cast<Record*>(Scratch(total * sizeof(Record)));
    for (int64_t done = 0; done < total; done += kSlice) {
      if (job.stop.stop_requested()) return;
      interpreter.Run(job.buffers, begin + done, std::min(kSlice, total - done),
                      reinterpret_cast<std::byte*>(records + done));
    }
    for (int64_t index = first; index < first + count; ++index) {
      const int64_t length = span.LengthOf(index % chunks);
      SortBest(records, length, sort.keep);
      if (!keeps_all) {
        std::copy_n(records, std::min(length, sort.keep),
                    out + index / chunks * span.Kept(sort.keep) + index % chunks * sort.keep);
      }
      records += length;
    }
  });
}

template <class Record>
void MergeChunks(const Merge& merge, const Job& job) {
  constexpr int64_t kPiece = 1 << 14;
  const Span& span = merge.span;
  const int64_t pieces = DivideRoundingUp(merge.keep, kPiece);
  const int64_t work = std::min(merge.keep, kPiece) * 8;
  job.InParallel(span.outer * span.chunks() * pieces, work, [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      MergePiece(span, merge.keep, kPiece, index, reinterpret_cast<const Record*>(job.buffers[0]),
                 reinterpret_cast<Record*>(job.output));
    }
  });
}

}  // namespace

void Compute(const Sort& sort, const Job& job) {
  const bool wide = job.stage.program.result_dtype() != DType::kUint64;
  (wide ? SortChunks<WideRecord> : SortChunks<uint64_t>)(sort, job);
}

void Compute(const Merge& merge, const Job& job) {
  const bool wide = job.stage.operands[0].dtype != DType::kUint64;
  (wide ? MergeChunks<WideRecord> : MergeChunks<uint64_t>)(merge, job);
}

}  // namespace tensord::cpu
