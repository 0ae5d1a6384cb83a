// Convolution as a product. Each group's kernels are a matrix with a row for each filter. It is
// multiplied by one with a column for each window in the batch, and a row for each channel and tap.
// That matrix is never whole: it is gathered from the images a panel at a time.
#include <bit>
#include <climits>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/network_loops.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

using Triple = Convolve::Triple;

Triple LastThree(const std::vector<int64_t>& list) { return {list[3], list[4], list[5]}; }
int64_t CountOf(const Triple& extents) { return extents[0] * extents[1] * extents[2]; }

Triple PlaceOf(int64_t position, const Triple& extents) {
  return {position / extents[2] / extents[1], position / extents[2] % extents[1],
          position % extents[2]};
}

// Moves on in row-major order. Returns whether it has come round to the start.
bool Advance(Triple& place, const Triple& extents) {
  for (size_t axis = 3; axis-- > 0; place[axis] = 0) {
    if (++place[axis] < extents[axis]) return false;
  }
  return true;
}

// Gathers rows for a range of columns. What a tap reads is the same in every channel, so it is
// worked out once, as a recipe: runs to copy, and then gaps to fill with zeros. `T` gives the size
// of an element.
template <class T>
class Gatherer {
 public:
  Gatherer(const Convolve& convolve, const Layout& images, const Triple& window, const Loops& loops)
      : convolve_(convolve),
        image_stride_(images.strides[0]),
        extents_(LastThree(images.shape)),
        strides_(LastThree(images.strides)),
        window_(window),
        step_(std::min(convolve.strides[2], extents_[2]) * strides_[2]),
        pick_(sizeof(T) <= 8 && step_ >= 0 && step_ <= 4
                  ? loops.pick[std::countr_zero(sizeof(T)) % 4][step_]
                  : nullptr) {}

  void SelectColumns(int64_t first, int64_t width) {
    const Triple& extents = convolve_.extents;
    int64_t image = first / CountOf(extents);
    Triple place = PlaceOf(first % CountOf(extents), extents);
    width_ = width;
    lines_.clear();
    for (int64_t column = 0; column < width; column += lines_.back().length) {
      Line& line = lines_.emplace_back(
          Line{column, std::min(extents[2] - place[2], width - column), image * image_stride_});
      for (size_t axis = 0; axis < 3; ++axis) {
        line.corner[axis] = place[axis] * convolve_.strides[axis] - convolve_.padding[axis];
      }
      place[2] = extents[2] - 1;
      if (Advance(place, extents)) ++image;
    }
  }

  // Makes the recipes for so many taps from `first` on. After the last tap comes the first.
  void SelectTaps(int64_t first, int64_t count) {
    runs_.clear();
    gaps_.clear();
    recipes_.assign(1, {});
    for (Triple tap = PlaceOf(first, window_); count > 0; --count, Advance(tap, window_)) {
      AddRecipe(tap);
      recipes_.push_back({runs_.size(), gaps_.size()});
    }
  }

  // Where the row lies in the images, or null if it must be gathered.
  const T* InPlace(const T* channel, size_t recipe) const {
    const auto [run, gap] = recipes_[recipe];
    const auto [end_run, end_gap] = recipes_[recipe + 1];
    return end_run == run + 1 && end_gap == gap && step_ == 1 ? channel + runs_[run].offset
                                                              : nullptr;
  }

  void Gather(const T* channel, size_t recipe, T* row) const {
    for (size_t i = recipes_[recipe].run; i < recipes_[recipe + 1].run; ++i) {
      const auto [column, length, offset] = runs_[i];
      if (step_ == 1) {
        std::memcpy(row + column, channel + offset, length * sizeof(T));
      } else if (pick_ != nullptr) {
        pick_(row + column, channel + offset, length, 1, 0);
      } else {
        for (int64_t j = 0; j < length; ++j) row[column + j] = channel[offset + j * step_];
      }
    }
    for (size_t i = recipes_[recipe].gap; i < recipes_[recipe + 1].gap; ++i) {
      const auto [column, length] = gaps_[i];
      row[column] = T{};
      if (length > 1) std::memset(row + column, 0, length * sizeof(T));
    }
  }

 private:
  // Columns that differ only along the last axis.
  struct Line {
    int64_t column;
    int64_t length;
    // Of their image.
    int64_t offset;
    // Of the first one's window.
    Triple corner;
  };
  struct Run {
    int64_t column;
    int64_t length;
    int64_t offset;
  };
  struct Gap {
    int64_t column;
    int64_t length;
  };
  // Where a recipe starts in each list.
  struct Recipe {
    size_t run;
    size_t gap;
  };

  // The part of a line for which the tap is within the image. It may be empty.
  Run RunOf(const Line& line, const Triple& tap) const {
    Triple at;
    for (size_t axis = 0; axis < 3; ++axis) {
      at[axis] = line.corner[axis] + tap[axis] * convolve_.dilations[axis];
    }
    if (at[0] < 0 || at[0] >= extents_[0] || at[1] < 0 || at[1] >= extents_[1]) return {};
    const int64_t stride = convolve_.strides[2];
    const auto steps_below = [&](int64_t place) {
      if (place <= at[2]) return int64_t{0};
      if (place > at[2] + (line.length - 1) * stride) return line.length;
      return stride == 1 ? place - at[2] : DivideRoundingUp(place - at[2], stride);
    };
    const int64_t skipped = steps_below(0);
    const int64_t length = steps_below(extents_[2]) - skipped;
    if (length == 0) return {};
    return {line.column + skipped, length,
            line.offset + at[0] * strides_[0] + at[1] * strides_[1] +
                (at[2] + skipped * stride) * strides_[2]};
  }

  // A run goes on across a gap if the memory does, as it does where a result has its image's width.
  void AddRecipe(const Triple& tap) {
    int64_t covered = 0;
    for (const Line& line : lines_) {
      const Run run = RunOf(line, tap);
      if (run.length == 0) continue;
      if (run.column > covered) gaps_.push_back({covered, run.column - covered});
      Run* const last = covered > 0 ? &runs_.back() : nullptr;
      covered = run.column + run.length;
      if (last != nullptr && run.offset - last->offset == (run.column - last->column) * step_) {
        last->length = covered - last->column;
      } else {
        runs_.push_back(run);
      }
    }
    if (covered < width_) gaps_.push_back({covered, width_ - covered});
  }

  const Convolve& convolve_;
  // Of the images.
  int64_t image_stride_;
  Triple extents_;
  Triple strides_;
  Triple window_;
  // Between the elements of a run.
  int64_t step_;
  Pick pick_;
  int64_t width_ = 0;
  std::vector<Line> lines_;
  std::vector<Run> runs_;
  std::vector<Gap> gaps_;
  // With one more for where the last ends.
  std::vector<Recipe> recipes_;
};

template <class T>
class Convolution {
 public:
  Convolution(const Convolve& convolve, const Stage& stage, const VectorKernels& kernels)
      : convolve_(convolve),
        images_(stage.operands[0]),
        kernels_(stage.operands[1]),
        groups_(kernels_.layout.shape[0]),
        filters_(kernels_.layout.shape[1]),
        taps_(CountOf(LastThree(kernels_.layout.shape))),
        terms_(kernels_.layout.shape[2] * taps_),
        plane_(CountOf(convolve.extents)),
        columns_(images_.layout.shape[0] * plane_),
        multiply_(kernels, convolve.dtype, std::min(4 * filters_, columns_)) {
    // Packing a panel pays only if several filters use it.
    if (!IsInexact(convolve.dtype) || filters_ < 4) {
      const auto dtype = static_cast<size_t>(convolve.dtype);
      weighted_sum_ = NetworkLoopsFor(kernels.instruction_set).weighted_sum[dtype];
    }
    // A panel stays in the L2 cache. As in a matrix product, the tiles do not depend on the
    // threads.
    depth_ = Evenly(terms_, weighted_sum_ != nullptr ? kRowsAtOnce : 256, 1);
    width_ = Evenly(columns_, (weighted_sum_ != nullptr ? 4096 : 768) / kSize, 16);
    height_ = Evenly(filters_, weighted_sum_ != nullptr ? 64 : 528, 6);
    while (height_ > 132 && groups_ * down() * across() < 6)
      height_ = Evenly(height_, height_ - 6, 6);
  }

  void operator()(const Launch& launch) const {
    // Tiles of the same columns follow each other, and share their recipes.
    const int64_t alike = groups_ * down();
    const int64_t work = std::min(height_, filters_) * width_ * terms_ / 4 + 64;
    launch.InParallel(across() * alike, work, [&](int64_t first, int64_t count) {
      Gatherer<T> gatherer(convolve_, images_.layout, LastThree(kernels_.layout.shape),
                           launch.kernels.loops);
      for (int64_t index = first; index < first + count; ++index) {
        const int64_t column = index / alike * width_;
        const int64_t filter = index % down() * height_;
        const Tile tile{index % alike / down(), filter, std::min(height_, filters_ - filter),
                        column, std::min(width_, columns_ - column)};
        if (index == first || index % alike == 0) {
          gatherer.SelectColumns(tile.column, tile.width);
          if (keeps_recipes()) gatherer.SelectTaps(0, taps_);
        }
        RunTile(launch, tile, gatherer);
      }
    });
  }

 private:
  static constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  // Of a weighted sum.
  static constexpr int64_t kRowsAtOnce = 64;

  struct Tile {
    int64_t group;
    int64_t filter;
    int64_t height;
    int64_t column;
    int64_t width;
  };

  // The size of the fewest equal parts of about `most` or less, rounded up to a multiple.
  static int64_t Evenly(int64_t total, int64_t most, int64_t multiple) {
    return DivideRoundingUp(total, DivideRoundingUp(total, most) * multiple) * multiple;
  }

  int64_t down() const { return DivideRoundingUp(filters_, height_); }
  int64_t across() const { return DivideRoundingUp(columns_, width_); }
  // If not, each panel has its own.
  bool keeps_recipes() const { return taps_ <= 256; }

  static const T* Start(const Launch& launch, const MapInput& operand) {
    return reinterpret_cast<const T*>(launch.buffers[operand.index]) + operand.layout.offset;
  }

  T* PlaceOfResult(const Launch& launch, const Tile& tile, int64_t column) const {
    return reinterpret_cast<T*>(launch.output) +
           ((column / plane_ * groups_ + tile.group) * filters_ + tile.filter) * plane_ +
           column % plane_;
  }

  // Calls `body(i, channel, recipe)` for each row of a panel.
  template <class Body>
  void ForEachRow(const T* group, int64_t first, int64_t depth, const Body& body) const {
    const int64_t stride = images_.layout.strides[2];
    for (int64_t i = 0, channel = first / taps_, tap = first % taps_; i < depth; ++i) {
      body(i, group + channel * stride, keeps_recipes() ? tap : i);
      if (++tap < taps_) continue;
      tap = 0;
      ++channel;
    }
  }

  Panel PanelOf(const Gatherer<T>& gatherer, const T* group, int64_t first, int64_t depth,
                T* room) const {
    const int64_t stride = images_.layout.strides[2];
    if (taps_ == 1 && stride >= width_ && stride <= INT_MAX) {
      const T* const row = gatherer.InPlace(group + first * stride, 0);
      if (row != nullptr) return {reinterpret_cast<const std::byte*>(row), stride, false};
    }
    ForEachRow(group, first, depth, [&](int64_t i, const T* channel, int64_t recipe) {
      gatherer.Gather(channel, recipe, room + i * width_);
    });
    return {reinterpret_cast<const std::byte*>(room), width_, false};
  }

  void RunTile(const Launch& launch, const Tile& tile, Gatherer<T>& gatherer) const {
    T* const room = reinterpret_cast<T*>(Scratch((depth_ + tile.height) * width_ * kSize));
    const bool in_one_image = tile.column % plane_ + tile.width <= plane_;
    T* const sums =
        in_one_image ? PlaceOfResult(launch, tile, tile.column) : room + depth_ * width_;
    const int64_t stride = in_one_image ? plane_ : width_;
    const T* const group = Start(launch, images_) + tile.group * images_.layout.strides[1];
    const T* const weights =
        Start(launch, kernels_) + (tile.group * filters_ + tile.filter) * terms_;

    for (int64_t done = 0; done < terms_ && !launch.stop.stop_requested(); done += depth_) {
      const int64_t depth = std::min(depth_, terms_ - done);
      if (!keeps_recipes()) gatherer.SelectTaps(done % taps_, depth);
      if (weighted_sum_ == nullptr) {
        multiply_(tile.height, depth, tile.width,
                  {reinterpret_cast<const std::byte*>(weights + done), terms_, false},
                  PanelOf(gatherer, group, done, depth, room), sums, stride, /*adds=*/done > 0);
        continue;
      }
      std::array<const void*, kRowsAtOnce> rows;
      ForEachRow(group, done, depth, [&](int64_t i, const T* channel, int64_t recipe) {
        rows[i] = gatherer.InPlace(channel, recipe);
        if (rows[i] != nullptr) return;
        gatherer.Gather(channel, recipe, room + i * width_);
        rows[i] = room + i * width_;
      });
      for (int64_t i = 0; i < tile.height; ++i) {
        weighted_sum_(sums + i * stride, weights + i * terms_ + done, std::span(rows).first(depth),
                      tile.width, /*adds=*/done > 0);
      }
    }

    for (int64_t done = 0, length = 0; done < tile.width && !in_one_image; done += length) {
      length = std::min(tile.width - done, plane_ - (tile.column + done) % plane_);
      T* const out = PlaceOfResult(launch, tile, tile.column + done);
      for (int64_t i = 0; i < tile.height; ++i) {
        std::copy_n(sums + i * stride + done, length, out + i * plane_);
      }
    }
  }

  const Convolve& convolve_;
  const MapInput& images_;
  const MapInput& kernels_;
  int64_t groups_;
  // These are all of one group. Its product is [filters, terms] by [terms, columns].
  int64_t filters_;
  int64_t taps_;
  int64_t terms_;
  // The columns of one image, and of all.
  int64_t plane_;
  int64_t columns_;
  PanelProduct multiply_;
  // If it is not null, it takes the place of that, one filter at a time.
  WeightedSum weighted_sum_ = nullptr;
  // Of a tile, and how many terms it takes at once.
  int64_t height_;
  int64_t width_;
  int64_t depth_;
};

}  // namespace

Prepared Prepare(const Convolve& convolve, const Kernel& kernel, const Processor& processor) {
  const auto prepared = [&]<class T>(T) {
    return Prepared{Convolution<T>(convolve, kernel.stages[0], processor.kernels)};
  };
  const size_t size = SizeOf(convolve.dtype);
  return size == 4   ? prepared(uint32_t{})
         : size == 8 ? prepared(uint64_t{})
                     : prepared(Complex128{});
}

}  // namespace tensord::cpu
