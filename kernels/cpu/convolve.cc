// Convolution, as the product of each group's kernels and the matrix of gatherer.h.
#include <numeric>

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/network_loops.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// For other cases with many filters: panels are gathered for a matrix product. A tile may cover
// several images. The tiles do not depend on the threads.
template <class T>
class ByPanels : Convolution {
 public:
  ByPanels(const Convolution& convolution, const VectorKernels& vector_kernels)
      : Convolution(convolution),
        columns_(batch * plane),
        multiplier_(PlainMultiplier(vector_kernels, {convolve.dtype, convolve.dtype, convolve.dtype,
                                                     filters, terms, columns_})),
        // A panel stays in the L2 cache.
        height_(Evenly(filters, 528, 6)),
        width_(Evenly(columns_, 768 / sizeof(T), 16)),
        depth_(Evenly(terms, kMostRecipes, 1)),
        pitch_((DivideRoundingUp(width_ * sizeof(T), kCacheLine) | 1) * kCacheLine / sizeof(T)) {
    while (height_ > 132 && groups * down() * across() < 6) {
      height_ = Evenly(height_, height_ / 2, 6);
    }
  }

  void operator()(const Launch& launch) const {
    // Tiles of the same columns follow each other, and share their recipes.
    const int64_t alike = groups * down();
    const auto run = [&](int64_t first, int64_t count) {
      Gatherer<T> gatherer(convolve, images.layout, launch.kernels.loops);
      for (int64_t index = first; index < first + count; ++index) {
        const int64_t column = index / alike * width_;
        const int64_t filter = index % down() * height_;
        const Tile tile{index % alike / down(), filter, std::min(height_, filters - filter), column,
                        std::min(width_, columns_ - column)};
        if (index == first || index % alike == 0) {
          gatherer.SelectColumns(tile.column, tile.width);
          if (keeps_recipes()) MakeRecipes(gatherer, 0, taps);
        }
        RunTile(launch, tile, gatherer);
      }
    };
    launch.InParallel(across() * alike, std::min(height_, filters) * width_ * terms / 4, run);
  }

 private:
  struct Tile {
    int64_t group;
    int64_t filter;
    int64_t height;
    int64_t column;
    int64_t width;
  };

  int64_t down() const { return DivideRoundingUp(filters, height_); }
  int64_t across() const { return DivideRoundingUp(columns_, width_); }
  // If not, each panel has its own.
  bool keeps_recipes() const { return taps <= kMostRecipes; }

  // After the last tap comes the first.
  void MakeRecipes(Gatherer<T>& gatherer, int64_t first, int64_t count) const {
    gatherer.ForgetRecipes();
    for (Triple tap = PlaceOf(first % taps, window); count > 0; --count, Advance(tap, window)) {
      gatherer.AddRecipe(tap);
    }
  }

  Block PanelOf(Gatherer<T>& gatherer, const T* image, int64_t first, int64_t depth, int64_t width,
                T* room) const {
    const int64_t stride = images.layout.strides[2];
    if (taps == 1 && stride >= width_) {
      if (const std::optional<int64_t> offset = gatherer.InPlace(0)) {
        return {reinterpret_cast<const std::byte*>(image + first * stride + *offset),
                convolve.dtype, depth, width, stride};
      }
    }
    if (!keeps_recipes()) MakeRecipes(gatherer, first, depth);
    const int64_t ahead = DivideRoundingUp(4, taps);
    for (int64_t i = 0, channel = first / taps, tap = first % taps; i < depth; ++i) {
      const int64_t recipe = keeps_recipes() ? tap : i;
      // The middle tap reads most of what the others do.
      if (tap == taps / 2 && channel + ahead < channels) {
        gatherer.Prefetch(image + (channel + ahead) * stride, recipe);
      }
      gatherer.Gather(image + channel * stride, recipe, room + i * pitch_);
      if (++tap < taps) continue;
      tap = 0;
      ++channel;
    }
    return {reinterpret_cast<const std::byte*>(room), convolve.dtype, depth, width, pitch_};
  }

  void RunTile(const Launch& launch, const Tile& tile, Gatherer<T>& gatherer) const {
    const auto results_at = [&](int64_t column) {
      return Results<T>(launch, column / plane, tile.group, tile.filter) + column % plane;
    };
    T* const room = reinterpret_cast<T*>(Scratch((depth_ + tile.height) * pitch_ * sizeof(T)));
    const bool in_one_image = tile.column % plane + tile.width <= plane;
    T* const sums = in_one_image ? results_at(tile.column) : room + depth_ * pitch_;
    const int64_t stride = in_one_image ? plane : width_;
    const T* const weights = Weights<T>(launch, tile.group, tile.filter);
    for (int64_t done = 0; done < terms && !launch.stop.stop_requested(); done += depth_) {
      const int64_t depth = std::min(depth_, terms - done);
      multiplier_->Multiply(
          {reinterpret_cast<const std::byte*>(weights + done), convolve.dtype, tile.height, depth,
           terms},
          PanelOf(gatherer, Image<T>(launch, 0, tile.group), done, depth, tile.width, room),
          nullptr, {reinterpret_cast<std::byte*>(sums), stride, done > 0});
    }
    for (int64_t done = 0, length = 0; done < tile.width && !in_one_image; done += length) {
      length = std::min(tile.width - done, plane - (tile.column + done) % plane);
      T* const out = results_at(tile.column + done);
      for (int64_t i = 0; i < tile.height; ++i) {
        std::copy_n(sums + i * stride + done, length, out + i * plane);
      }
    }
  }

  int64_t columns_;
  MultiplierPtr multiplier_;
  // Of a tile, and how many terms it takes at once.
  int64_t height_;
  int64_t width_;
  int64_t depth_;
  // Of a panel: an odd number of cache lines, so that it need not be packed.
  int64_t pitch_;
};

// Along one axis, a tap that is `period` after another reads what that one does `shift` windows
// later. So up to `most` such taps can share one row, if it has a halo of further windows.
struct Sharing {
  int64_t window;
  int64_t period;
  int64_t shift;
  int64_t most;

  Sharing(const Convolution& x, size_t axis, int64_t most_taps, int64_t widest_halo)
      : window(x.window[axis]),
        period(x.convolve.strides[axis] /
               std::gcd(x.convolve.strides[axis], x.convolve.dilations[axis])),
        shift(x.convolve.dilations[axis] / (x.convolve.strides[axis] / period)),
        most(std::min({DivideRoundingUp(window, period), most_taps, widest_halo / shift + 1})) {}

  int64_t halo() const { return (most - 1) * shift; }
  int64_t leaders() const {
    return window / (period * most) * period + std::min(window % (period * most), period);
  }

  // Calls `body(tap)` for the first tap of each row, while that returns true.
  template <class Body>
  bool ForEachLeader(const Body& body) const {
    for (int64_t start = 0; start < window; start += period * most) {
      for (int64_t tap = start; tap < std::min(start + period, window); ++tap) {
        if (!body(tap)) return false;
      }
    }
    return true;
  }

  // Calls `body(tap, shift)` for each tap that shares the leader's row.
  template <class Body>
  void ForEachTap(int64_t leader, const Body& body) const {
    for (int64_t i = 0; i < most && leader + i * period < window; ++i) {
      body(leader + i * period, i * shift);
    }
  }
};

// For few filters, and for integers. Gathering a row would cost as much as using it, so the taps of
// a channel share rows, and each filter adds those up with its weights. A tile lies within the last
// two axes of one image. The columns of a halo are computed along with the others, and dropped.
template <class T>
class BySharedRows : Convolution {
 public:
  BySharedRows(const Convolution& convolution, const VectorKernels& vector_kernels)
      : Convolution(convolution),
        sum_(
            NetworkLoopsAt(vector_kernels.index).weighted_sum[static_cast<size_t>(convolve.dtype)]),
        across_(*this, 2, kMostTerms,
                convolve.extents[1] == 1 ? kWidest : std::min(convolve.extents[2], kWidest)),
        pitch_(convolve.extents[2] + across_.halo()),
        down_(*this, 1, kMostTerms / across_.most, kWidest / pitch_),
        with_halo_(convolve),
        halo_(down_.halo() * pitch_ + across_.halo()),
        columns_((convolve.extents[1] - 1) * pitch_ + convolve.extents[2]),
        height_(Evenly(filters, 32, 1)),
        width_(Evenly(columns_, kWidest, 64)),
        keeps_recipes_(window[0] * down_.leaders() * across_.leaders() <= kMostRecipes) {
    with_halo_.extents = {convolve.extents[0], convolve.extents[1] + down_.halo(), pitch_};
  }

  void operator()(const Launch& launch) const {
    // Tiles of the same columns follow each other, and share their recipes.
    const Triple alike = {batch, groups, DivideRoundingUp(filters, height_)};
    const int64_t in_a_slice = DivideRoundingUp(columns_, width_);
    const auto run = [&](int64_t first, int64_t count) {
      Gatherer<T> gatherer(with_halo_, images.layout, launch.kernels.loops);
      Tile tile{.place = PlaceOf(first % CountOf(alike), alike)};
      for (int64_t index = first; index < first + count; ++index, Advance(tile.place, alike)) {
        if (index == first || tile.place == Triple{}) {
          tile.slice = index / CountOf(alike) / in_a_slice;
          tile.column = index / CountOf(alike) % in_a_slice * width_;
          tile.width = std::min(width_, columns_ - tile.column);
          gatherer.SelectColumns(tile.slice * with_halo_.extents[1] * pitch_ + tile.column,
                                 tile.width + halo_);
        }
        RunTile(launch, tile, gatherer);
      }
    };
    launch.InParallel(convolve.extents[0] * in_a_slice * CountOf(alike),
                      height_ * std::min(width_, columns_) * terms / 4 + 256, run);
  }

 private:
  // Of a tile, and of a halo along each axis.
  static constexpr int64_t kWidest = 8192 / sizeof(T);
  // So many terms of each sum, from so many rows, are added up at once.
  static constexpr int64_t kMostTerms = 256;
  static constexpr int64_t kMostRows = 16;

  struct Tile {
    // The image, the group, and the block of filters.
    Triple place;
    // Along the first axis.
    int64_t slice;
    int64_t column;
    int64_t width;
  };

  void RunTile(const Launch& launch, const Tile& tile, Gatherer<T>& gatherer) const {
    const auto [image, group, block] = tile.place;
    const int64_t height = std::min(height_, filters - block * height_);
    const int64_t row_length = width_ + halo_;
    T* const room =
        reinterpret_cast<T*>(Scratch((height * width_ + kMostRows * row_length) * sizeof(T)));
    T* const results = Results<T>(launch, image, group, block * height_) +
                       tile.slice * convolve.extents[1] * convolve.extents[2];
    const bool drops = convolve.extents[1] > 1 && across_.halo() > 0;
    T* const sums = drops ? room : results + tile.column;
    const T* const first_channel = Image<T>(launch, image, group);
    const T* const weights = Weights<T>(launch, group, block * height_);

    std::array<WeightedRow, kMostTerms> pending;
    int64_t count = 0;
    int64_t rows = 0;
    bool adds = false;
    const auto flush = [&] {
      for (int64_t i = 0; i < height; ++i) {
        sum_(sums + i * (drops ? width_ : plane), weights + i * terms,
             std::span(pending).first(count), tile.width, adds);
      }
      count = rows = 0;
      adds = true;
      return !launch.stop.stop_requested();
    };
    const auto take = [&](int64_t channel, const Triple& leader, size_t recipe) {
      if ((rows == kMostRows || count + down_.most * across_.most > kMostTerms) && !flush()) {
        return false;
      }
      if (!keeps_recipes_) gatherer.ForgetRecipes();
      recipe = keeps_recipes_ ? recipe : 0;
      if (recipe == gatherer.recipe_count()) gatherer.AddRecipe(leader);
      const T* const from = first_channel + channel * images.layout.strides[2];
      T* const own = room + height * width_ + rows++ * row_length;
      const std::optional<int64_t> in_place = gatherer.InPlace(recipe);
      if (!in_place) gatherer.Gather(from, recipe, own);
      const T* const row = in_place ? from + *in_place : own;
      down_.ForEachTap(leader[1], [&](int64_t y, int64_t lines) {
        const T* const line = row + lines * pitch_;
        const int64_t weight = channel * taps + (leader[0] * window[1] + y) * window[2];
        across_.ForEachTap(leader[2], [&](int64_t x, int64_t shift) {
          pending[count++] = {line + shift, weight + x};
        });
      });
      return true;
    };
    for (int64_t channel = 0; channel < channels; ++channel) {
      size_t recipe = 0;
      for (int64_t z = 0; z < window[0]; ++z) {
        const auto along = [&](int64_t y) {
          return across_.ForEachLeader([&](int64_t x) {
            return take(channel, {z, y, x}, recipe++);
          });
        };
        if (!down_.ForEachLeader(along)) return;
      }
    }
    flush();
    for (int64_t i = 0; i < height && drops; ++i) {
      WriteWithoutHalo(tile, sums + i * width_, results + i * plane);
    }
  }

  void WriteWithoutHalo(const Tile& tile, const T* sums, T* slice) const {
    const int64_t length = convolve.extents[2];
    const int64_t end = tile.column + tile.width;
    for (int64_t line = tile.column / pitch_; line * pitch_ < end; ++line) {
      const int64_t first = std::max(line * pitch_, tile.column);
      const int64_t count = std::min(line * pitch_ + length, end) - first;
      std::copy_n(sums + (first - tile.column), count, slice + (first - line * across_.halo()));
    }
  }

  WeightedSum sum_;
  Sharing across_;
  // The columns of a line, with its halo.
  int64_t pitch_;
  Sharing down_;
  // Its extents have the halos.
  Convolve with_halo_;
  // The columns that a row has beyond its tile's.
  int64_t halo_;
  // From the first result of a slice to the last.
  int64_t columns_;
  // Of a tile.
  int64_t height_;
  int64_t width_;
  bool keeps_recipes_;
};

}  // namespace

Prepared Prepare(const Convolve& convolve, const Kernel& kernel, const Processor& processor) {
  const Convolution convolution{convolve, kernel.stages[0].operands[0],
                                kernel.stages[0].operands[1]};
  if (std::optional<Prepared> direct = PrepareDirectly(convolution, processor)) return *direct;
  const bool suits_rows = !IsComplex(convolve.dtype) && convolution.plane >= 64;
  const bool by_panels = IsInexact(convolve.dtype) && convolution.filters >= (suits_rows ? 12 : 4);
  Prepared prepared;
  VisitSize(SizeOf(convolve.dtype), [&]<class T>(T) {
    if constexpr (sizeof(T) >= 4) {
      prepared = by_panels ? Prepared{ByPanels<T>(convolution, processor.kernels)}
                           : Prepared{BySharedRows<T>(convolution, processor.kernels)};
    }
  });
  return prepared;
}

}  // namespace tensord::cpu
