// The device code of products of int8 and uint8 matrices, which run on tensor cores. Sums wrap at
// 32 bits. Every thread of a block passes every barrier.
//
// A line is a row of the left matrix or a column of the right one, and its elements are its terms.
//
// The host includes this header for its constants.
#pragma once

#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {

// A block computes a square of the result, and takes as many terms at a time.
inline constexpr int kByteTileSide = 128;

#ifdef __CUDACC_RTC__

// Lines in shared memory, with four terms in a word.
struct ByteTile {
  static constexpr int kWords = kByteTileSide / 4;

  // The spare words spread neighbouring lines over the banks, and the XOR those that are 16 apart.
  uint32_t& At(int line, int word) { return words[line][word ^ (line / 16 * 4)]; }

  alignas(16) uint32_t words[kByteTileSide][kWords + 4];
};

// A block's lines of an operand. In memory, either the terms of a line are adjacent or the lines
// are.
template <bool kAlongTerms>
struct ByteLines {
  // What one thread carries from memory to a tile: four runs of 16 adjacent bytes.
  using Run = Pack<uint32_t, 4>;
  using Runs = Pack<Run, 4>;

  // The terms from `done` on. Beyond the operand's edges they are 0.
  Runs Fetch(int64_t done) const {
    const int64_t runs = kAlongTerms ? lines : terms - done;
    const int64_t valid = (kAlongTerms ? terms - done : lines) - first_byte();
    const uint8_t* const start = data + (kAlongTerms ? done : done * stride) + first_byte();
    return Fill<4>([&](int i) {
      if (first_run() + i >= runs || valid <= 0) return Run{};
      return Load(start + (first_run() + i) * stride, valid < 16 ? int(valid) : 16);
    });
  }

  // It reads only aligned words that hold a wanted byte.
  static Run Load(const uint8_t* bytes, int valid) {
    if (valid == 16 && uint64_t(bytes) % 16 == 0) return *reinterpret_cast<const Run*>(bytes);
    const int shift = uint64_t(bytes) % 4;
    const auto* const aligned = reinterpret_cast<const uint32_t*>(bytes - shift);
    const auto words = Fill<5>([&](int i) { return 4 * i < shift + valid ? aligned[i] : 0; });
    return Fill<4>([&](int i) {
      const auto word = uint32_t(math::Join::Of(words.lane[i + 1], words.lane[i]) >> 8 * shift);
      const int wanted = valid - 4 * i;
      return wanted >= 4 ? word : wanted <= 0 ? 0 : word & ((1U << 8 * wanted) - 1);
    });
  }

  static void Put(const Runs& runs, ByteTile& tile) {
#pragma unroll
    for (int i = 0; i < (kAlongTerms ? 4 : 16); ++i) {
      if constexpr (kAlongTerms) {
        *reinterpret_cast<Run*>(&tile.At(first_run() + i, first_byte() / 4)) = runs.lane[i];
      } else {
        uint32_t word = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) word |= (runs.lane[k].lane[i / 4] >> i % 4 * 8 & 0xff) << 8 * k;
        tile.At(first_byte() + i, first_run() / 4) = word;
      }
    }
  }

  static int first_run() { return threadIdx.x / 8 * 4; }
  static int first_byte() { return threadIdx.x % 8 * 16; }

  const uint8_t* data;
  int64_t stride;  // Between runs.
  int64_t lines;
  int64_t terms;
};

#if __CUDA_ARCH__ >= 800
template <class A, class B>
inline void Mma(uint32_t (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#define TENSORD_MMA(TypeOfA, TypeOfB, types)                                          \
  if constexpr (kSame<A, TypeOfA> && kSame<B, TypeOfB>)                               \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types                         \
               ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  TENSORD_MMA(int8_t, int8_t, "s8.s8");
  TENSORD_MMA(int8_t, uint8_t, "s8.u8");
  TENSORD_MMA(uint8_t, int8_t, "u8.s8");
  TENSORD_MMA(uint8_t, uint8_t, "u8.u8");
#undef TENSORD_MMA
}
#endif

// A warp has 4 x 4 pieces of the result, each of 16 rows and 8 columns. It shares out a piece as
// the instruction `mma` does, four sums to a thread.
struct ByteSums {
  static constexpr int kPieces = 16;

  static int lane() { return threadIdx.x % kWarpThreads; }
  static int warp() { return threadIdx.x / kWarpThreads; }
  static int TopOf(int piece) { return warp() / 4 * 64 + piece / 4 * 16; }
  static int SideOf(int piece) { return warp() % 4 * 32 + piece % 4 * 8; }
  static int RowOf(int piece, int i) { return TopOf(piece) + lane() / 4 + i / 2 * 8; }
  static int ColumnOf(int piece, int i) { return SideOf(piece) + lane() % 4 * 2 + i % 2; }

  // Adds the products of the 32 terms from `word` on.
  template <class A, class B>
  void Add(ByteTile& left, ByteTile& right, int word) {
#if __CUDA_ARCH__ >= 800
    const int line = lane() / 4, own = word + lane() % 4;
    const auto a = Fill<4>([&](int down) {
      return Fill<4>(
          [&](int i) { return left.At(TopOf(4 * down) + line + i % 2 * 8, own + i / 2 * 4); });
    });
    const auto b = Fill<4>([&](int across) {
      return Fill<2>([&](int i) { return right.At(SideOf(across) + line, own + i * 4); });
    });
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      Mma<A, B>(sums[piece], a.lane[piece / 4].lane, b.lane[piece % 4].lane);
    }
#else
#pragma unroll 1
    for (const int end = word + 8; word < end; ++word) {
#pragma unroll
      for (int i = 0; i < 4 * kPieces; ++i) {
        const uint32_t a = left.At(RowOf(i / 4, i % 4), word);
        const uint32_t b = right.At(ColumnOf(i / 4, i % 4), word);
        for (int shift = 0; shift < 32; shift += 8)
          sums[i / 4][i % 4] += A(a >> shift) * B(b >> shift);
      }
    }
#endif
  }

  uint32_t sums[kPieces][4] = {};
};

// The next terms are fetched while these are multiplied.
template <bool kRowMajorA, bool kRowMajorB, class T, class A, class B, class Offset, int kRank,
          Access kAccess>
inline void RunByteMatmul(T* out, const Strided<A, Offset, kRank, kAccess>& a,
                          const Strided<B, Offset, kRank, kAccess>& b) {
  __shared__ ByteTile left, right;
  const Axis &a_row = a.walk.axes[kRank - 2], &a_column = a.walk.axes[kRank - 1];
  const Axis &b_row = b.walk.axes[kRank - 2], &b_column = b.walk.axes[kRank - 1];
  const int64_t m = a_row.extent, k = a_column.extent, n = b_column.extent;
  const auto down = uint32_t((m + kByteTileSide - 1) / kByteTileSide);
  const auto across = uint32_t((n + kByteTileSide - 1) / kByteTileSide);
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t top = int64_t(blockIdx.x / across % down) * kByteTileSide;
  const int64_t side = int64_t(blockIdx.x % across) * kByteTileSide;
  const A* const of_a = a.data + a.walk.At(uint64_t((matrix * m + top) * k));
  const B* const of_b = b.data + b.walk.At(uint64_t(matrix * k * n + side));
  const ByteLines<kRowMajorA> rows{reinterpret_cast<const uint8_t*>(of_a),
                                   kRowMajorA ? a_row.stride : a_column.stride, m - top, k};
  const ByteLines<!kRowMajorB> columns{reinterpret_cast<const uint8_t*>(of_b),
                                       kRowMajorB ? b_row.stride : b_column.stride, n - side, k};

  ByteSums own;
  for (int64_t done = 0;; done += kByteTileSide) {
    const auto next_rows = rows.Fetch(done);
    const auto next_columns = columns.Fetch(done);
    if (done > 0) {
#pragma unroll
      for (int word = 0; word < ByteTile::kWords; word += 8) own.Add<A, B>(left, right, word);
    }
    if (done >= k) break;
    __syncthreads();
    rows.Put(next_rows, left);
    columns.Put(next_columns, right);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4 * ByteSums::kPieces; ++i) {
    const int64_t y = top + ByteSums::RowOf(i / 4, i % 4);
    const int64_t x = side + ByteSums::ColumnOf(i / 4, i % 4);
    if (y < m && x < n) out[(matrix * m + y) * n + x] = T(int32_t(own.sums[i / 4][i % 4]));
  }
}

#endif

}  // namespace tensord::cuda
