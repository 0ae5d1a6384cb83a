// The device code of the primitives whose threads work together: reductions, scans, sorts, and the
// matrix products that cuBLAS has no routine for. Every thread of a block passes every barrier.
//
// The host includes this header for its constants and argument types.
#pragma once

#include "kernels/core/tiles.h"
#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {

// What a thread takes at once along a row, whatever the dtypes: fusion may not change a sum's
// order.
inline constexpr int kRowLanes = 4;
inline constexpr int kSortedAtOnce = kRowLanes * kBlockThreads;
inline constexpr int kMergedByAThread = 8;
inline constexpr int kMatmulSide = 16;

// A tile is one chunk of 2^column_bits columns, each of which has a team of 2^team_bits threads. A
// block has as many tiles as it has threads for.
struct Tiling {
  Span span;
  int64_t tiles;
  Axis across;
  Axis chunks;
  uint32_t column_bits;
  uint32_t team_bits;
};

#ifdef __CUDACC_RTC__

// A thread's place in its team, and the team's chunk.
template <int kLanes, class Index>
struct Team {
  explicit Team(const Tiling& tiling)
      : size(1 << tiling.team_bits),
        spacing(1 << tiling.column_bits),
        rank(int(threadIdx.x >> tiling.column_bits) & (size - 1)),
        inner(Index(tiling.span.inner)) {
    const uint32_t bits = tiling.column_bits + tiling.team_bits;
    row = Index(blockIdx.x) * (kBlockThreads >> bits) + (threadIdx.x >> bits);
    if (row >= Index(tiling.tiles)) return;
    const Index column = Peel(row, tiling.across) * spacing + (threadIdx.x & (spacing - 1));
    if (column >= inner) return;
    chunk = Peel(row, tiling.chunks);
    length = int(tiling.span.LengthOf(chunk));
    begin = (row * Index(tiling.span.length) + chunk * Index(tiling.span.chunk)) * inner + column;
    total = (row * Index(tiling.chunks.extent) + chunk) * inner + column;
  }

  int ValidFrom(int at) const { return length - at < kLanes ? length - at : kLanes; }
  bool leads() const { return rank == 0 && length > 0; }

  // Calls `body(first, valid)` for each of this thread's packs.
  template <class Body>
  void ForEachPack(Body body) const {
    for (int at = rank * kLanes; at < length; at += size * kLanes)
      body(begin + at * inner, ValidFrom(at));
  }

  int size;
  int spacing;  // Between its threads' numbers.
  int rank;
  Index inner;
  Index row = 0;
  Index chunk = 0;
  int length = 0;  // 0 if the team has nothing to do.
  // The position of the chunk's first element, and of its total.
  Index begin = 0;
  Index total = 0;
};

// Every thread of the team gets the result.
template <class Fn, class T, int kLanes, class Index, class Source>
inline T Reduced(const Team<kLanes, Index>& team, Source source) {
  __shared__ T totals[kBlockThreads];
  T total{};
  bool started = false;
  const auto take = [&](Index first, int valid) {
    const Pack<T, kLanes> pack = source(Lanes<kLanes>(), first, valid);
    T part = pack.lane[0];
#pragma unroll
    for (int k = 1; k < kLanes; ++k) {
      if (k < valid) part = Fn::Of(part, pack.lane[k]);
    }
    total = started ? Fn::Of(total, part) : part;
    started = true;
  };
  // For a product each thread takes a stretch, and neighbours are joined first.
  constexpr bool kInOrder = kSame<Fn, math::Multiply>;
  const int share = kInOrder ? ((team.length - 1) / (team.size * kLanes) + 1) * kLanes : kLanes;
  if constexpr (kInOrder) {
    for (int at = team.rank * share; at < (team.rank + 1) * share && at < team.length;
         at += kLanes) {
      take(team.begin + at * team.inner, team.ValidFrom(at));
    }
  } else {
    team.ForEachPack(take);
  }
  if (team.size == 1) return total;
  T* const own = totals + threadIdx.x;
  *own = total;
  for (int round = 1; round < team.size; round *= 2) {
    const int step = kInOrder ? round : team.size / (2 * round);
    const bool receives = kInOrder ? team.rank % (2 * step) == 0 : team.rank < step;
    __syncthreads();
    if (receives && (team.rank + step) * share < team.length) {
      *own = Fn::Of(*own, own[step * team.spacing]);
    }
  }
  __syncthreads();
  return own[-team.rank * team.spacing];
}

// A stage with one value for each row.
template <class T, int kLanes, class Index, class Source>
inline T OfRow(const Team<kLanes, Index>& team, Source source) {
  return team.length > 0 ? source(Lanes<1>(), team.row, 1).lane[0] : T{};
}

template <class T, int kLanes, class Index, class Source>
inline void StoreRow(T* out, const Team<kLanes, Index>& team, Source source, bool aligned) {
  team.ForEachPack([&](Index first, int valid) {
    Store(out + first, source(Lanes<kLanes>(), first, valid), valid, aligned);
  });
}

// In rounds of a pack for each thread, whose totals are scanned in shared memory.
template <class Fn, bool kListsOnes, class T, int kLanes, class Index, class Source, class Carries>
inline void RunScan(T* out, const Tiling& tiling, const Team<kLanes, Index>& team, Source source,
                    const Carries& carries) {
  using Total = Running<T>;
  __shared__ Total totals[kBlockThreads];
  Total* const own = totals + threadIdx.x;
  bool started = team.chunk > 0;
  Total running = started ? carries(Lanes<1>(), team.total - team.inner, 1).lane[0] : Total{};
  for (int round = 0; round < int(tiling.span.chunk); round += team.size * kLanes) {
    const int at = round + team.rank * kLanes;
    const int valid = team.ValidFrom(at);
    const Index first = team.begin + at * team.inner;
    const auto pack = valid > 0 ? source(Lanes<kLanes>(), first, valid) : Pack<T, kLanes>{};
    Total last{};
    const auto local = Fill<kLanes>([&](int k) {
      return last =
                 k == 0 ? CastTo<Total>(pack.lane[0]) : Fn::Of(last, CastTo<Total>(pack.lane[k]));
    });
    *own = last;
    __syncthreads();
    for (int step = 1; step < team.size; step *= 2) {
      if (team.rank >= step) last = Fn::Of(own[-step * team.spacing], last);
      __syncthreads();
      *own = last;
      __syncthreads();
    }
    const auto after_running = [&](Total total) {
      return started ? Fn::Of(running, total) : total;
    };
    const Total before = team.rank > 0 ? after_running(own[-team.spacing]) : running;
#pragma unroll
    for (int k = 0; k < kLanes; ++k) {
      const Total total = started || team.rank > 0 ? Fn::Of(before, local.lane[k]) : local.lane[k];
      if constexpr (kListsOnes) {
        if (k < valid && pack.lane[k] != 0) out[total - 1] = first + k;
      } else if (k < valid) {
        out[first + k] = CastTo<T>(total);
      }
    }
    running = after_running(own[(team.size - 1 - team.rank) * team.spacing]);
    started = true;
    __syncthreads();
  }
}

// A merge sort in shared memory, in which no run is merged beyond the records that are kept.
template <class Record, class Index, class Source>
inline void RunSort(Record* out, const Tiling& tiling, const Team<kRowLanes, Index>& team, int keep,
                    Source source) {
  __shared__ Record records[2][kSortedAtOnce];
  const int own = team.rank * kRowLanes;
  const int own_end = own + team.ValidFrom(own);
  Record* from = records[0] + (threadIdx.x * kRowLanes - own);
  Record* to = from + (records[1] - records[0]);
  team.ForEachPack([&](Index first, int valid) {
    const auto pack = source(Lanes<kRowLanes>(), first, valid);
    Store(from + own, Fill<kRowLanes>([&](int k) { return BitCast<Record>(pack.lane[k]); }), valid,
          false);
  });
  for (int run = 1; run < int(tiling.span.chunk); run *= 2) {
    __syncthreads();
    for (int begin = own; begin < own_end; begin += 2 * run) {
      const int start = begin & -(2 * run);
      const int size = int(Span::Smaller(2 * run, team.length - start));
      const int end = int(Span::Smaller(Span::Smaller(own_end - start, size), keep));
      if (begin - start >= end) continue;
      Merger<Record, int>(from + start, int(Span::Smaller(run, size)), size, begin - start)
          .WriteUpTo(end, to + start);
    }
    Record* const merged = to;
    to = from;
    from = merged;
  }
  out += team.row * tiling.span.Kept(keep) + team.chunk * keep;
  for (int i = own; i < own_end && i < keep; ++i) out[i] = from[i];
}

template <class Record>
inline void RunMerge(Record* out, const Span& span, int64_t keep, const Record* in) {
  const MergePiece piece(span, keep, kMergedByAThread,
                         int64_t(blockIdx.x) * kBlockThreads + threadIdx.x);
  if (piece.begin >= piece.end) return;
  Merger<Record, int64_t>(in + piece.in, piece.middle, piece.size, piece.begin)
      .WriteUpTo(piece.end, out + piece.out);
}

// A block computes a square of the result, from squares of the operands in shared memory.
template <class T, class A, class B, class Offset, int kRank, Access kAccess>
inline void RunMatmul(T* out, const Strided<A, Offset, kRank, kAccess>& a,
                      const Strided<B, Offset, kRank, kAccess>& b) {
  using Sum = Either<HalfFloat<T>, float, T>;
  __shared__ Sum left[kMatmulSide][kMatmulSide];
  __shared__ Sum right[kMatmulSide][kMatmulSide];
  const Axis &a_row = a.walk.axes[kRank - 2], &a_column = a.walk.axes[kRank - 1];
  const Axis &b_row = b.walk.axes[kRank - 2], &b_column = b.walk.axes[kRank - 1];
  const int64_t m = a_row.extent, k = a_column.extent, n = b_column.extent;
  const int64_t down = (m + kMatmulSide - 1) / kMatmulSide;
  const int64_t across = (n + kMatmulSide - 1) / kMatmulSide;
  const int y = threadIdx.x / kMatmulSide, x = threadIdx.x % kMatmulSide;
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t row = blockIdx.x / across % down * kMatmulSide + y;
  const int64_t column = blockIdx.x % across * kMatmulSide + x;
  const A* const of_a = a.data + a.walk.At(uint64_t(matrix * m * k));
  const B* const of_b = b.data + b.walk.At(uint64_t(matrix * k * n));
  Sum total{};
  for (int64_t done = 0; done < k; done += kMatmulSide) {
    const bool in_a = row < m && done + x < k;
    const bool in_b = done + y < k && column < n;
    left[y][x] =
        in_a ? CastTo<Sum>(of_a[row * a_row.stride + (done + x) * a_column.stride]) : Sum{};
    right[y][x] =
        in_b ? CastTo<Sum>(of_b[(done + y) * b_row.stride + column * b_column.stride]) : Sum{};
    __syncthreads();
    Sum part{};
#pragma unroll
    for (int i = 0; i < kMatmulSide; ++i) {
      part = math::Add::Of(part, math::Multiply::Of(left[y][i], right[i][x]));
    }
    total = math::Add::Of(total, part);
    __syncthreads();
  }
  if (row < m && column < n) out[(matrix * m + row) * n + column] = CastTo<T>(total);
}

#endif

}  // namespace tensord::cuda
