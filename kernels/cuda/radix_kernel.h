// The device code of the sort by radix. The first launch stores the records and counts their keys'
// digits. Each later one moves the records, stably, by one digit, starting from the lowest.
//
// A block moves one tile, and learns where its records go from the tiles before it, by decoupled
// look-back (Adinets and Merrill's Onesweep). Tiles are handed out in order as blocks start, so a
// block only ever waits for ones that are running. The result does not depend on their timing.
//
// The host includes this header for its constants and argument types.
#pragma once

#include "kernels/core/tiles.h"
#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {

// A digit is a byte, and each thread of a block looks after one.
inline constexpr int kDigits = kBlockThreads;

// The records of a tile, which must fit in shared memory.
constexpr int RadixTile(int64_t record_bytes) { return record_bytes <= 8 ? 4096 : 2048; }

struct RadixSort {
  int64_t length;
  // Of a row. A part is the tiles that one block counts.
  int64_t tiles;
  int64_t parts;
  int64_t tiles_per_part;
  // Where these lie in the workspace, which starts with room for the records.
  int64_t reports_at;  // By row, tile and digit.
  int64_t counts_at;   // By row, part, pass and digit.
  int64_t tickets_at;  // By pass.
};

// What a tile tells later ones about a digit. The tag and the number are in one word, so that no
// fence is needed between them. Tags rise from pass to pass, so reports are cleared only once.
struct Report {
  static constexpr int kNumberBits = 56;

  // How many records of the tile have the digit.
  static uint64_t OfCount(int pass, uint64_t count) {
    return uint64_t(2 * pass + 1) << kNumberBits | count;
  }
  // Where in the row the next tile's go.
  static uint64_t OfEnd(int pass, uint64_t end) {
    return uint64_t(2 * pass + 2) << kNumberBits | end;
  }

  // Where a tile's records go, given its own report. A row's first tile reports only its end.
  static uint64_t LookBack(int pass, const volatile uint64_t* own) {
    uint64_t counted = 0;
    for (const volatile uint64_t* earlier = own - kDigits;;) {
      const uint64_t report = *earlier;
      if (report >= OfEnd(pass, 0)) return counted + (report - OfEnd(pass, 0));
      if (report < OfCount(pass, 0)) continue;
      counted += report - OfCount(pass, 0);
      earlier -= kDigits;
    }
  }
};

#ifdef __CUDACC_RTC__

// The sum of `own` over the block's earlier threads.
template <class T>
inline T SumOfEarlier(T own) {
  constexpr unsigned kGroup = 16;
  __shared__ T terms[kBlockThreads];
  __shared__ T groups[kBlockThreads / kGroup];
  terms[threadIdx.x] = own;
  __syncthreads();
  T sum = 0;
  for (unsigned i = threadIdx.x / kGroup * kGroup; i < threadIdx.x; ++i) sum += terms[i];
  if (threadIdx.x % kGroup == kGroup - 1) groups[threadIdx.x / kGroup] = sum + own;
  __syncthreads();
  for (unsigned i = 0; i < threadIdx.x / kGroup; ++i) sum += groups[i];
  return sum;
}

// A bit for each thread of the warp that has the same digit.
inline uint32_t PeersOf(uint32_t digit) {
  uint32_t peers = ~0U;
#pragma unroll
  for (uint32_t bit = 1; bit < kDigits; bit *= 2) {
    const uint32_t ones = __ballot_sync(~0U, (digit & bit) != 0);
    peers &= (digit & bit) != 0 ? ones : ~ones;
  }
  return peers;
}

template <bool kIndexed, class Index, class Record>
class RadixSorter {
 public:
  RadixSorter(Record* out, char* workspace, const RadixSort& sort)
      : sort_(sort),
        out_(out),
        spare_(reinterpret_cast<Record*>(workspace)),
        reports_(reinterpret_cast<uint64_t*>(workspace + sort.reports_at)),
        counts_(reinterpret_cast<uint32_t*>(workspace + sort.counts_at)),
        tickets_(reinterpret_cast<uint32_t*>(workspace + sort.tickets_at)) {}

  template <int kLanes, class Source>
  void Run(int launch, Source source, bool aligned) const {
    __shared__ Counters counters;
    for (auto& of_digits : counters) of_digits[threadIdx.x] = 0;
    if (launch == 0) return Count<kLanes>(source, aligned, counters);
    Move(launch - 1, counters);
  }

 private:
  // It is even, so the records end where they began, in the result.
  static constexpr int kPasses = sizeof(Record) / (kIndexed ? 2 : 1);
  static constexpr int kTile = RadixTile(sizeof(Record));
  static constexpr int kOwn = kTile / kBlockThreads;
  static constexpr int kWarps = kBlockThreads / kWarpThreads;
  static_assert(kPasses <= kWarps);

  // By pass while counting, and by warp while moving.
  using Counters = uint32_t[kWarps][kDigits];

  static auto KeyOf(Record record) {
    if constexpr (!kIndexed) {
      return math::OrderKey::Of(record);
    } else if constexpr (kSame<Record, WideRecord>) {
      return record.high;
    } else {
      return uint32_t(record >> 32);
    }
  }
  static uint32_t DigitOf(Record record, int pass) { return (KeyOf(record) >> 8 * pass) % kDigits; }

  template <int kLanes, class Source>
  void Count(Source source, bool aligned, Counters& counters) const {
    const int64_t row = blockIdx.x / uint32_t(sort_.parts);
    const int64_t first_tile = blockIdx.x % uint32_t(sort_.parts) * sort_.tiles_per_part;
    const int64_t end_tile = Span::Smaller(first_tile + sort_.tiles_per_part, sort_.tiles);
    for (int64_t tile = first_tile; tile < end_tile; ++tile) {
      reports_[(row * sort_.tiles + tile) * kDigits + threadIdx.x] = 0;
    }
    if (blockIdx.x == 0 && threadIdx.x < kPasses) tickets_[threadIdx.x] = 0;
    __syncthreads();
    const auto end = Index(row * sort_.length + Span::Smaller(end_tile * kTile, sort_.length));
    for (auto first = Index(row * sort_.length + first_tile * kTile + threadIdx.x * kLanes);
         first < end; first += kBlockThreads * kLanes) {
      const int valid = int(Span::Smaller(end - first, kLanes));
      const auto pack = source(Lanes<kLanes>(), first, valid);
      Store(out_ + first, pack, valid, aligned);
#pragma unroll
      for (int i = 0; i < kLanes * kPasses; ++i) {
        const int k = i / kPasses, pass = i % kPasses;
        if (k < valid) atomicAdd(&counters[pass][DigitOf(pack.lane[k], pass)], 1U);
      }
    }
    __syncthreads();
    for (int pass = 0; pass < kPasses; ++pass) {
      *CountOf(blockIdx.x, pass) = counters[pass][threadIdx.x];
    }
  }

  // Of this thread's digit.
  uint32_t* CountOf(int64_t part, int pass) const {
    return counts_ + (part * kPasses + pass) * kDigits + threadIdx.x;
  }

  // Where in the row the records with this thread's digit begin.
  Index StartOfDigit(int64_t row, int pass) const {
    Index count = 0;
#pragma unroll 16
    for (int64_t part = 0; part < sort_.parts; ++part) {
      count += *CountOf(row * sort_.parts + part, pass);
    }
    return SumOfEarlier(count);
  }

  // The tile is first sorted in shared memory, so that neighbouring threads write to neighbouring
  // places.
  void Move(int pass, Counters& counters) const {
    __shared__ uint32_t ticket;
    __shared__ Record sorted[kTile];
    __shared__ Index moves[kDigits];
    if (threadIdx.x == 0) ticket = atomicAdd(tickets_ + pass, 1U);
    __syncthreads();
    const int64_t row = ticket / uint32_t(sort_.tiles);
    const int64_t tile = ticket % uint32_t(sort_.tiles);
    const int valid = int(Span::Smaller(kTile, sort_.length - tile * kTile));
    const Record* const from = (pass % 2 == 0 ? out_ : spare_) + row * sort_.length + tile * kTile;
    Record* const to = (pass % 2 == 0 ? spare_ : out_) + row * sort_.length;

    // A warp takes a stretch of the tile, a record for each thread at a time. The places beyond the
    // row's end have the last digit, and so stay last.
    const int warp = threadIdx.x / kWarpThreads, lane = threadIdx.x % kWarpThreads;
    const auto place_of = [&](int k) { return (warp * kOwn + k) * kWarpThreads + lane; };
    const auto records =
        Fill<kOwn>([&](int k) { return place_of(k) < valid ? from[place_of(k)] : Record{}; });
    const auto digit_of = [&](int k) {
      return place_of(k) < valid ? DigitOf(records.lane[k], pass) : uint32_t(kDigits - 1);
    };
    // Among the warp's records with the same digit.
    const auto ranks = Fill<kOwn>([&](int k) {
      const uint32_t peers = PeersOf(digit_of(k));
      uint32_t& counter = counters[warp][digit_of(k)];
      const uint32_t rank = counter + __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) counter = rank + 1;
      __syncwarp();
      return rank;
    });
    __syncthreads();

    uint32_t count = 0;
    for (auto& of_digits : counters) count += of_digits[threadIdx.x];
    volatile uint64_t* const report = reports_ + int64_t(ticket) * kDigits + threadIdx.x;
    if (tile > 0) *report = Report::OfCount(pass, count);
    const auto start = uint32_t(SumOfEarlier<Index>(count));
    uint32_t next = start;
    for (auto& of_digits : counters) {
      const uint32_t of_warp = of_digits[threadIdx.x];
      of_digits[threadIdx.x] = next;
      next += of_warp;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kOwn; ++k)
      sorted[counters[warp][digit_of(k)] + ranks.lane[k]] = records.lane[k];

    const Index goal = tile > 0 ? Index(Report::LookBack(pass, report)) : StartOfDigit(row, pass);
    *report = Report::OfEnd(pass, goal + count);
    moves[threadIdx.x] = goal - start;
    __syncthreads();
    for (int i = threadIdx.x; i < valid; i += kBlockThreads) {
      to[Index(moves[DigitOf(sorted[i], pass)] + i)] = sorted[i];
    }
  }

  const RadixSort& sort_;
  Record* out_;
  Record* spare_;
  uint64_t* reports_;
  uint32_t* counts_;
  uint32_t* tickets_;
};

#endif

}  // namespace tensord::cuda
