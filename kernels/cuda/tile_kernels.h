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

  // With nothing to do unless the mask is true for its chunk.
  template <class Mask>
  Team If(const Mask& mask) const {
    Team team = *this;
    if (length > 0 && !mask(Lanes<1>(), begin, 1).lane[0]) team.length = 0;
    return team;
  }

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

// Every thread of the team gets the result, which is 0 for a team with nothing to do.
template <class Fn, class T, int kLanes, class Index, class Source>
inline T Reduced(const Team<kLanes, Index>& team, Source source) {
  __shared__ T totals[kBlockThreads];
  T total{};
  bool started = false;
  team.ForEachPack([&](Index first, int valid) {
    const Pack<T, kLanes> pack = source(Lanes<kLanes>(), first, valid);
    T part = pack.lane[0];
#pragma unroll
    for (int k = 1; k < kLanes; ++k) {
      if (k < valid) part = Fn::Of(part, pack.lane[k]);
    }
    total = started ? Fn::Of(total, part) : part;
    started = true;
  });
  if (team.size == 1) return total;
  T* const own = totals + threadIdx.x;
  *own = total;
  for (int step = team.size / 2; step > 0; step /= 2) {
    __syncthreads();
    if (team.rank < step && (team.rank + step) * kLanes < team.length) {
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

// Calls `body(at, element, total)` with each running total within the chunk, in rounds of a
// pack for each thread. It is Sklansky's scan: each element of a right half gets the last total of
// the left half, so rounding cannot move a sum against the sign of a term.
template <class Fn, class T, int kLanes, class Index, class Source, class Body>
inline void ScanChunk(const Tiling& tiling, const Team<kLanes, Index>& team, Source source,
                      Body body) {
  using Total = typename Running<Fn, T>::Total;
  __shared__ Total totals[kBlockThreads];
  Total* const of_team = totals + threadIdx.x - team.rank * team.spacing;
  using Elements = decltype(source(Lanes<kLanes>(), Index(), 0));
  Total running{};
  for (int round = 0; round < int(tiling.span.chunk); round += team.size * kLanes) {
    const int at = round + team.rank * kLanes;
    const int valid = team.ValidFrom(at);
    const Index first = team.begin + at * team.inner;
    const auto pack = valid > 0 ? source(Lanes<kLanes>(), first, valid) : Elements{};
    Total last{};
    auto local = Fill<kLanes>([&](int k) {
      const Total term = Running<Fn, T>::From(pack.lane[k]);
      return last = k == 0 ? term : Fn::Of(last, term);
    });
    const auto follow = [&](Total before) {
      local = Fill<kLanes>([&](int k) { return Fn::Of(before, local.lane[k]); });
    };
    totals[threadIdx.x] = last;
    __syncthreads();
    for (int half = 1; half < team.size; half *= 2) {
      if ((team.rank & half) != 0) {
        follow(of_team[((team.rank & -half) - 1) * team.spacing]);
        totals[threadIdx.x] = local.lane[kLanes - 1];
      }
      __syncthreads();
    }
    const Total of_round = of_team[(team.size - 1) * team.spacing];
    if (round > 0) follow(running);
    running = round > 0 ? Fn::Of(running, of_round) : of_round;
#pragma unroll
    for (int k = 0; k < kLanes; ++k) {
      if (k < valid) body(at + k, pack.lane[k], local.lane[k]);
    }
    __syncthreads();
  }
}

template <class Fn, class T, class Total, int kLanes, class Index, class Source>
inline void RunChunkTotals(Total* out, const Tiling& tiling, const Team<kLanes, Index>& team,
                           Source source) {
  ScanChunk<Fn, T>(tiling, team, source, [&](int at, T /*element*/, Total total) {
    if (at == team.length - 1) out[team.total] = total;
  });
}

template <class Fn, bool kListsOnes, class T, int kLanes, class Index, class Source, class Totals>
inline void RunScan(T* out, const Tiling& tiling, const Team<kLanes, Index>& team, Source source,
                    const Totals& ends, const Totals& owns) {
  using Total = typename Running<Fn, T>::Total;
  Carry<Fn, Total> carry{};
  if (team.chunk > 0) {
    const auto at = [](const Totals& totals, Index i) { return totals(Lanes<1>(), i, 1).lane[0]; };
    carry = {at(ends, team.total - team.inner), at(ends, team.total), at(owns, team.total)};
  }
  ScanChunk<Fn, T>(tiling, team, source, [&](int at, T element, Total local) {
    const Total total = team.chunk > 0 ? carry(local) : local;
    const Index place = team.begin + at * team.inner;
    if constexpr (kListsOnes) {
      if (element != 0) out[total - 1] = place;
    } else {
      out[place] = Running<Fn, T>::Result(total);
    }
  });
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
    Store(from + own, pack, valid, false);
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
