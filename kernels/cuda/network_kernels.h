// The device code of convolution and attention. Both are built on a block's product of two tiles,
// whose elements it fetches as it goes. Every thread of a block passes every barrier.
//
// Operands come as tables of where each matrix or image starts, and Gather reads from there.
//
// The host includes this header for its argument types.
#pragma once

#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {

// A block's threads stand in a square, and each has kOwnSide x kOwnSide elements of a tile.
inline constexpr int kThreadSide = 16;
inline constexpr int kOwnSide = 4;
inline constexpr int kTileSide = kThreadSide * kOwnSide;

inline int64_t TilesAlong(int64_t extent) { return (extent + kTileSide - 1) / kTileSide; }

struct Convolution {
  struct Slide {
    // Their strides are the convolution's stride and its dilation.
    Axis results;
    Axis taps;
    int64_t padding;
    // Of the images.
    int64_t extent;
    int64_t stride;
  };

  int64_t batch;
  int64_t groups;
  int64_t filters;
  int64_t channels;
  int64_t channel_stride;
  Slide axes[3];

  int64_t plane() const {
    return axes[0].results.extent * axes[1].results.extent * axes[2].results.extent;
  }
  int64_t results() const { return batch * groups * filters * plane(); }
  int64_t terms() const {
    return channels * axes[0].taps.extent * axes[1].taps.extent * axes[2].taps.extent;
  }
  // With few filters a tile would be mostly empty, so each thread computes a result by itself.
  bool is_tiled() const { return filters >= 8; }
  int64_t blocks() const {
    return is_tiled() ? groups * TilesAlong(filters) * TilesAlong(batch * plane())
                      : (results() + kBlockThreads - 1) / kBlockThreads;
  }
};

struct Attention {
  struct Strides {
    int64_t row;
    int64_t column;
  };

  int64_t queries;
  int64_t depth;
  int64_t keys;
  int64_t width;
  double scale;
  // Query i sees the keys up to i + lead.
  int64_t lead;
  // Of the queries, the keys, the values and the bias.
  Strides strides[4];

  int64_t blocks_each() const { return TilesAlong(queries); }
};

#ifdef __CUDACC_RTC__

template <class T>
inline T MultiplyAdd(T a, T b, T sum) {
  if constexpr (NativeFloat<T>) {
    return TENSORD_C_MATH(fma, a, b, sum);
  } else if constexpr (ComplexFloat<T>) {
    return {MultiplyAdd(-a.im, b.im, MultiplyAdd(a.re, b.re, sum.re)),
            MultiplyAdd(a.im, b.re, MultiplyAdd(a.re, b.im, sum.im))};
  } else {
    return math::Add::Of(sum, math::Multiply::Of(a, b));
  }
}

template <class Starts, class Index>
inline auto StartOf(const Starts& starts, Index index) {
  return starts(Lanes<1>(), index, 1).lane[0];
}

// Calls `body(i, row, column)` for each of this thread's elements of a tile.
template <class Body>
inline void ForOwnElements(Body body) {
#pragma unroll
  for (int i = 0; i < kOwnSide * kOwnSide; ++i) {
    body(i, int(threadIdx.x) / kThreadSide + i / kOwnSide * kThreadSide,
         int(threadIdx.x) % kThreadSide + i % kOwnSide * kThreadSide);
  }
}

// Some terms of the sums of a tile, in shared memory. The spare column spreads them over the banks.
template <class T>
struct Terms {
  static constexpr int kDepth = sizeof(T) <= 4 ? 16 : 8;
  T left[kDepth][kTileSide + 1];
  T right[kDepth][kTileSide + 1];
};

// Neighbouring threads fetch neighbouring terms of one line or, if not, one term of neighbouring
// lines. A thread then always has the line threadIdx.x % kTileSide.
template <bool kAlongTerms, int kDepth, class T, class Fetch>
inline void Stage(T (&staged)[kDepth][kTileSide + 1], int64_t done, int64_t terms, Fetch fetch) {
#pragma unroll
  for (int round = 0; round < kDepth * kTileSide / int(kBlockThreads); ++round) {
    const int i = round * int(kBlockThreads) + int(threadIdx.x);
    const int term = kAlongTerms ? i % kDepth : i / kTileSide;
    const int line = kAlongTerms ? i / kDepth : i % kTileSide;
    staged[term][line] = done + term < terms ? fetch(line, done + term) : T{};
  }
}

// This thread's sums of left(row, term) * right(column, term).
template <bool kRightAlongTerms, class T, class Left, class Right>
inline auto TileProduct(Terms<T>& shared, int64_t terms, Left left, Right right) {
  constexpr int kBlock = 256;  // So many terms are added up apart, so that a sum does not stall.
  Pack<T, kOwnSide * kOwnSide> totals{};
  for (int64_t start = 0; start < terms; start += kBlock) {
    Pack<T, kOwnSide * kOwnSide> parts{};
    for (int64_t done = start; done < terms && done < start + kBlock; done += Terms<T>::kDepth) {
      Stage<true>(shared.left, done, terms, left);
      Stage<kRightAlongTerms>(shared.right, done, terms, right);
      __syncthreads();
#pragma unroll 4
      for (int term = 0; term < Terms<T>::kDepth; ++term) {
        ForOwnElements([&](int i, int row, int column) {
          parts.lane[i] =
              MultiplyAdd(shared.left[term][row], shared.right[term][column], parts.lane[i]);
        });
      }
      __syncthreads();
    }
    totals = Compute([](T total, T part) { return math::Add::Of(total, part); }, totals, parts);
  }
  return totals;
}

// The window of one result.
template <class Index>
struct Window {
  // Takes the place within a plane off `position`.
  Window(const Convolution& shape, Index& position) {
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const Convolution::Slide& slide = shape.axes[axis];
      corner[axis] = int64_t(Peel(position, slide.results)) * slide.results.stride - slide.padding;
    }
  }

  template <class T, class Image>
  T Element(const Convolution& shape, Image image, Index term) const {
    bool inside = true;
    uint64_t offset = 0;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const Convolution::Slide& slide = shape.axes[axis];
      const uint64_t at = corner[axis] + int64_t(Peel(term, slide.taps)) * slide.taps.stride;
      inside &= at < uint64_t(slide.extent);
      offset += at * slide.stride;
    }
    return inside ? Gather(image, int64_t(offset) + int64_t(term) * shape.channel_stride) : T{};
  }

  int64_t corner[3];
};

template <class Index, class T, class Images, class Kernels>
inline void RunConvolve(T* out, const Convolution& shape, const Images& images,
                        const Kernels& kernels) {
  constexpr Index kBlock = 256;
  const Index result = Index(blockIdx.x) * kBlockThreads + threadIdx.x;
  if (result >= Index(shape.results())) return;
  Index position = result;
  const Window<Index> window(shape, position);
  const Index image_index = position / Index(shape.filters);
  const auto image = StartOf(images, image_index);
  const auto weights = StartOf(kernels, image_index % Index(shape.groups));
  const auto terms = Index(shape.terms());
  const int64_t first = int64_t(position % Index(shape.filters)) * int64_t(terms);
  T total{};
  for (Index start = 0; start < terms; start += kBlock) {
    T part{};
    for (Index term = start; term < terms && term < start + kBlock; ++term) {
      part = MultiplyAdd(Gather(weights, first + int64_t(term)),
                         window.template Element<T>(shape, image, term), part);
    }
    total = math::Add::Of(total, part);
  }
  out[result] = total;
}

// A tile's rows are filters, and its columns are the places in all images of the batch.
template <class Index, class T, class Images, class Kernels>
inline void RunTiledConvolve(T* out, const Convolution& shape, const Images& images,
                             const Kernels& kernels) {
  __shared__ Terms<T> shared;
  const int64_t terms = shape.terms();
  const auto plane = Index(shape.plane());
  const auto columns = Index(shape.batch) * plane;
  const auto down = Index(TilesAlong(shape.filters));
  const auto across = Index(TilesAlong(columns));
  const Index top = blockIdx.x % down * kTileSide;
  const Index leftmost = blockIdx.x / down % across * kTileSide;
  const Index group = blockIdx.x / down / across;

  // Columns past the last repeat the first, and are not written.
  Index position = leftmost + threadIdx.x % kTileSide;
  if (position >= columns) position = leftmost;
  const Window<Index> window(shape, position);
  const auto image = StartOf(images, position * Index(shape.groups) + group);
  const auto weights = StartOf(kernels, group);
  const auto sums = TileProduct<false>(
      shared, terms,
      [&](int row, int64_t term) {
        const int64_t filter = top + row;
        return filter < shape.filters ? Gather(weights, filter * terms + term) : T{};
      },
      [&](int /*column*/, int64_t term) {
        return window.template Element<T>(shape, image, Index(term));
      });
  ForOwnElements([&](int i, int row, int column) {
    const Index place = leftmost + column;
    if (top + row >= Index(shape.filters) || place >= columns) return;
    const Index image_index = place / plane * Index(shape.groups) + group;
    out[(image_index * Index(shape.filters) + top + row) * plane + place % plane] = sums.lane[i];
  });
}

// A block has a tile of queries, and takes the keys a tile at a time. The weights of a row are
// relative to its largest score so far, and when that grows, its sums are scaled down.
template <class T, class Queries, class Keys, class Values, class Biases>
inline void RunAttend(T* out, const Attention& shape, const Queries& queries, const Keys& keys,
                      const Values& values, const Biases& biases) {
  constexpr int kTeam = kBlockThreads / kTileSide;  // The threads that share a row's softmax.
  __shared__ Terms<T> shared;
  __shared__ T scores[kTileSide][kTileSide + 1];
  __shared__ T of_team[kTileSide][kTeam];
  __shared__ T factors[kTileSide];

  const uint64_t matrix = blockIdx.x / shape.blocks_each();
  const int64_t top = blockIdx.x % shape.blocks_each() * kTileSide;
  const int64_t rows = shape.queries - top;
  const int64_t reach = top + (rows < kTileSide ? rows : kTileSide) + shape.lead;
  const int64_t seen = reach < shape.keys ? reach : shape.keys;
  out += (matrix * shape.queries + top) * shape.width;
  const auto reader = [&](const auto& starts, const Attention::Strides& strides) {
    return [strides, start = StartOf(starts, matrix)](int64_t row, int64_t column) {
      return Gather(start, row * strides.row + column * strides.column);
    };
  };
  const auto query = reader(queries, shape.strides[0]);
  const auto key = reader(keys, shape.strides[1]);
  const auto value = reader(values, shape.strides[2]);
  const auto bias = reader(biases, shape.strides[3]);

  const T hidden = CastTo<T>(BitCast<float>(0xff800000U));  // Minus infinity.
  const int own_row = threadIdx.x / kTeam;
  const int rank = threadIdx.x % kTeam;
  T largest = math::NextAfter::Of(hidden, T{});  // Finite, so that a hidden key's weight is 0.
  T total = 0;
  for (int64_t first = 0; first < seen; first += kTileSide) {
    const int64_t count = seen - first < kTileSide ? seen - first : kTileSide;
    const auto products = TileProduct<true>(
        shared, shape.depth,
        [&](int row, int64_t at) { return row < rows ? CastTo<T>(query(top + row, at)) : T{}; },
        [&](int column, int64_t at) {
          return column < count ? CastTo<T>(key(first + column, at)) : T{};
        });
    ForOwnElements([&](int i, int row, int column) {
      T score = hidden;
      if (row < rows && column < count && first + column <= top + row + shape.lead) {
        const auto given = bias(top + row, first + column);
        score = products.lane[i] * T(shape.scale);
        if constexpr (kSame<decltype(given), const bool>) {
          score = given ? score : hidden;
        } else {
          score += CastTo<T>(given);
        }
      }
      scores[row][column] = score;
    });
    __syncthreads();

    const T before = largest;
    T* const own = scores[own_row];
    for (int i = rank; i < kTileSide; i += kTeam) largest = math::Maximum::Of(largest, own[i]);
    of_team[own_row][rank] = largest;
    __syncthreads();
    for (const T other : of_team[own_row]) largest = math::Maximum::Of(largest, other);
    T part = 0;
    for (int i = rank; i < kTileSide; i += kTeam) part += own[i] = math::Exp::Of(own[i] - largest);
    const T factor = math::Exp::Of(before - largest);
    total = total * factor + part;
    if (rank == 0) factors[own_row] = factor;
    __syncthreads();

    for (int64_t left = 0; left < shape.width; left += kTileSide) {
      const auto sums = TileProduct<false>(
          shared, count, [&](int row, int64_t at) { return scores[row][at]; },
          [&](int column, int64_t at) {
            return left + column < shape.width ? CastTo<T>(value(first + at, left + column)) : T{};
          });
      ForOwnElements([&](int i, int row, int column) {
        if (row >= rows || left + column >= shape.width) return;
        T& sum = out[row * shape.width + left + column];
        sum = first > 0 ? sum * factors[row] + sums.lane[i] : sums.lane[i];
      });
    }
  }

  of_team[own_row][rank] = total;
  __syncthreads();
  for (int64_t left = 0; left < shape.width; left += kTileSide) {
    ForOwnElements([&](int /*i*/, int row, int column) {
      if (row >= rows || left + column >= shape.width) return;
      T weight = 0;
      for (const T part : of_team[row]) weight += part;
      T& sum = out[row * shape.width + left + column];
      sum = weight == 0 ? 0 : sum / weight;
    });
  }
}

#endif

}  // namespace tensord::cuda
