// The view primitive: where the elements of an array lie in a buffer.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/core/shape.h"

namespace tensord {

struct Layout {
  Shape shape;
  // In elements; 0 along an axis that repeats, and negative along one that runs backwards.
  std::vector<int64_t> strides;
  // Where the first element is.
  int64_t offset = 0;

  static Layout RowMajor(Shape shape);

  // The caller has checked that this shape broadcasts to `target`.
  Layout BroadcastTo(const Shape& target) const;

  // Axis i of the result is `axes[i]` of this. An axis that is left out stays at its first element.
  Layout Permuted(const std::vector<int64_t>& axes) const;

  // `count` elements of one axis, from `start` on. The caller has checked that they are there.
  Layout Sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;

  // With `extents`, at a stride of 0, in place of the axes from `begin` up to `end`.
  Layout WithAxesReplaced(int64_t begin, int64_t end, const Shape& extents) const;

  // The same elements in the same order, if strides can say that. `target` has as many.
  std::optional<Layout> Reshaped(const Shape& target) const;

  // The same elements in the same order on as few axes as possible, and at least one.
  Layout Collapsed() const;

  // Of the element at `position` in row-major order.
  int64_t OffsetOf(int64_t position) const;

  // These two ask of a collapsed layout.
  bool IsContiguous() const { return strides.size() == 1 && strides[0] == 1; }
  bool IsUniform() const { return strides.size() == 1 && strides[0] == 0; }

  bool operator==(const Layout&) const = default;
};

// Elements that lie in a buffer otherwise than as all of it in order.
struct View {
  Layout layout;
  int64_t buffer_count;
};

}  // namespace tensord
