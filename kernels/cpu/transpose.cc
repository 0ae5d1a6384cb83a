// Copies a stack of column-major matrices a tile at a time. Memory is read and written in long
// runs, and the tile is turned in the cache.
#include "kernels/cpu/transpose.h"

#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// The elements in a vector of 16 bytes, which every processor has.
template <class T>
constexpr int64_t kSide = 16 / sizeof(T);

// Each round interleaves the first half of the lines with the second.
template <class T, size_t... kLane>
void TurnSquare(const T* in, int64_t in_pitch, T* out, int64_t out_pitch,
                std::index_sequence<kLane...> /*lanes*/) {
  constexpr size_t kCount = sizeof...(kLane);
  if constexpr (kCount == 1) {
    *out = *in;
  } else {
    struct Line {
      T lanes __attribute__((vector_size(16)));
    };
    std::array<Line, kCount> lines;
    (std::memcpy(&lines[kLane], in + int64_t{kLane} * in_pitch, sizeof(Line)), ...);
#pragma GCC unroll 4
    for (size_t round = 1; round < kCount; round *= 2) {
      const std::array<Line, kCount> old = lines;
#pragma GCC unroll 8
      for (size_t i = 0; i < kCount / 2; ++i) {
        const auto a = old[i].lanes;
        const auto b = old[i + kCount / 2].lanes;
        lines[2 * i].lanes = __builtin_shufflevector(a, b, (kLane % 2 * kCount + kLane / 2)...);
        lines[2 * i + 1].lanes =
            __builtin_shufflevector(a, b, (kLane % 2 * kCount + (kCount + kLane) / 2)...);
      }
    }
    (std::memcpy(out + int64_t{kLane} * out_pitch, &lines[kLane], sizeof(Line)), ...);
  }
}

// From `width` lines of `height` elements. Both are at least kSide, so that the last square can be
// moved back to be whole.
template <class T>
void Turn(const T* in, int64_t in_pitch, T* out, int64_t out_pitch, int64_t height, int64_t width) {
  for (int64_t next_j = 0; next_j < width; next_j += kSide<T>) {
    const int64_t j = std::min(next_j, width - kSide<T>);
    for (int64_t next_i = 0; next_i < height; next_i += kSide<T>) {
      const int64_t i = std::min(next_i, height - kSide<T>);
      const T* const square = in + j * in_pitch + i;
      // One line of the next squares each time, since four fill a cache line.
      for (int64_t k = next_i / kSide<T> % 4; k < kSide<T>; k += 4) {
        __builtin_prefetch(square + (kSide<T> + k) * in_pitch);
      }
      TurnSquare(square, in_pitch, out + i * out_pitch + j, out_pitch,
                 std::make_index_sequence<kSide<T>>());
    }
  }
}

template <class T>
void TransposeTiles(bool may_stream, const Launch& launch) {
  const Layout& layout = launch.stage.program.inputs[0].layout;
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kHeight = std::min<int64_t>(1024 / kSize, 512);
  constexpr int64_t kWidth = 512 / kSize;
  // Lines that are a power of two apart would compete for the same places in the cache.
  constexpr int64_t kPitch = kWidth + kCacheLine / kSize;
  const int64_t rows = layout.shape.end()[-2];
  const int64_t columns = layout.shape.back();
  const int64_t across = DivideRoundingUp(columns, kWidth);
  const int64_t down = DivideRoundingUp(rows, kHeight);
  const int64_t matrices = ElementCount(layout.shape) / (rows * columns);
  const bool streams = may_stream && columns * kSize % kCacheLine == 0;
  const int64_t work = std::min(rows, kHeight) * std::min(columns, kWidth);
  launch.InParallel(matrices * across * down, work, [&](int64_t first, int64_t count) {
    T* const held = reinterpret_cast<T*>(Scratch(kHeight * kPitch * kSize));
    for (int64_t tile = first; tile < first + count; ++tile) {
      const int64_t row = tile % down * kHeight;
      const int64_t column = tile / down % across * kWidth;
      const int64_t start = (tile / down / across * rows + row) * columns + column;
      const int64_t height = std::min(kHeight, rows - row);
      const int64_t width = std::min(kWidth, columns - column);
      // A sliver at the edge is turned together with some of the tile before it.
      const int64_t above = std::max<int64_t>(kSide<T> - height, 0);
      const int64_t left = std::max<int64_t>(kSide<T> - width, 0);
      const T* const in = reinterpret_cast<const T*>(launch.buffers[0]) +
                          layout.OffsetOf(start - above * columns - left);
      Turn(in, layout.strides.back(), held, kPitch, above + height, left + width);
      for (int64_t i = 0; i < height; ++i) {
        launch.Write((start + i * columns) * kSize, held + (above + i) * kPitch + left,
                     width * kSize, streams);
      }
    }
  });
}

}  // namespace

void WriteTransposed(const Block& x, std::byte* out, int64_t stride) {
  VisitSize(x.element_size(), [&]<class T>(T) {
    const T* const in = reinterpret_cast<const T*>(x.data);
    T* const turned = reinterpret_cast<T*>(out);
    if (std::min(x.rows, x.columns) >= kSide<T>) {
      return Turn(in, x.down, turned, stride, x.columns, x.rows);
    }
    for (int64_t j = 0; j < x.columns; ++j) {
      for (int64_t i = 0; i < x.rows; ++i) turned[j * stride + i] = in[i * x.down + j];
    }
  });
}

bool IsTransposition(const MapProgram& program) {
  const Layout& layout = program.inputs[0].layout;
  return program.instructions.empty() && program.inputs[0].in_memory() && layout.shape.size() > 1 &&
         layout.strides.end()[-2] == 1 && std::abs(layout.strides.back()) >= 16 &&
         layout.shape.end()[-2] >= 16 && layout.shape.back() >= 16;
}

Prepared PrepareTransposition(const Kernel& kernel) {
  Prepared prepared;
  VisitSize(SizeOf(kernel.stages[0].program.inputs[0].dtype), [&]<class T>(T) {
    prepared.run = std::bind_front(TransposeTiles<T>, IsWorthStreaming(kernel));
  });
  return prepared;
}

}  // namespace tensord::cpu
