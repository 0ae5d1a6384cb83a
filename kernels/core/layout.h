// The view primitive: where the elements of an array lie in a buffer.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/core/shape.h"

namespace tensord {

struct Layout {
  Shape shape;
  // In elements; 0 along an axis that repeats.
  std::vector<int64_t> strides;

  static Layout RowMajor(Shape shape);

  // The caller has checked that this shape broadcasts to `target`.
  Layout BroadcastTo(const Shape& target) const;

  // The same elements in the same order on as few axes as possible, and at least one.
  Layout Collapsed() const;

  // These two ask of a collapsed layout.
  bool IsContiguous() const { return strides.size() == 1 && strides[0] == 1; }
  bool IsUniform() const { return strides.size() == 1 && strides[0] == 0; }

  bool operator==(const Layout&) const = default;
};

}  // namespace tensord
