// The matrix that turns a convolution into a product. It has a column for each window in the batch,
// and a row for each channel and tap. It is never whole: parts are gathered as they are needed.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "kernels/core/primitives.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/loops.h"

namespace tensord::cpu {

using Triple = Convolve::Triple;

inline Triple LastThree(const std::vector<int64_t>& list) { return {list[3], list[4], list[5]}; }
inline int64_t CountOf(const Triple& extents) { return extents[0] * extents[1] * extents[2]; }

inline Triple PlaceOf(int64_t position, const Triple& extents) {
  return {position / extents[2] / extents[1], position / extents[2] % extents[1],
          position % extents[2]};
}

// Moves on in row-major order. Returns whether it has come round to the start.
inline bool Advance(Triple& place, const Triple& extents) {
  for (size_t axis = 3; axis-- > 0; place[axis] = 0) {
    if (++place[axis] < extents[axis]) return false;
  }
  return true;
}

// More would take too much memory.
inline constexpr int64_t kMostRecipes = 256;

// Gathers rows for a range of columns. What a tap reads is the same in every channel, so it is
// worked out once, as a recipe: runs to copy, and then gaps to fill with zeros. `T` gives the size
// of an element.
template <class T>
class Gatherer {
 public:
  Gatherer(const Convolve& convolve, const Layout& images, const Loops& loops)
      : convolve_(convolve),
        image_stride_(images.strides[0]),
        extents_(LastThree(images.shape)),
        strides_(LastThree(images.strides)),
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
    ForgetRecipes();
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

  size_t recipe_count() const { return recipes_.size() - 1; }

  void ForgetRecipes() {
    runs_.clear();
    gaps_.clear();
    recipes_.assign(1, {});
  }

  // Recipes are numbered from 0. A run goes on across a gap if the memory does, as it does where a
  // result has its image's width.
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
    recipes_.push_back({runs_.size(), gaps_.size()});
  }

  // Where the row lies in its channel, unless it must be gathered.
  std::optional<int64_t> InPlace(size_t recipe) const {
    const auto [run, gap] = recipes_[recipe];
    const auto [end_run, end_gap] = recipes_[recipe + 1];
    if (end_run != run + 1 || end_gap != gap || step_ != 1) return std::nullopt;
    return runs_[run].offset;
  }

  // Asks memory for a row that will soon be gathered, unless its elements are far apart.
  [[gnu::always_inline]] void Prefetch(const T* channel, size_t recipe) const {
    if (step_ < 1 || step_ > 2) return;
    for (size_t i = recipes_[recipe].run; i < recipes_[recipe + 1].run; ++i) {
      cpu::Prefetch(reinterpret_cast<const std::byte*>(channel + runs_[i].offset),
                    runs_[i].length * step_ * sizeof(T));
    }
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

  const Convolve& convolve_;
  // Of the images.
  int64_t image_stride_;
  Triple extents_;
  Triple strides_;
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

}  // namespace tensord::cpu
