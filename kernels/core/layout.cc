#include "kernels/core/layout.h"

#include <algorithm>
#include <utility>

namespace tensord {

Layout Layout::RowMajor(Shape shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {std::move(shape), std::move(strides)};
}

Layout Layout::BroadcastTo(const Shape& target) const {
  Layout result{target, std::vector<int64_t>(target.size()), offset};
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

Layout Layout::Permuted(const std::vector<int64_t>& axes) const {
  Layout result{.offset = offset};
  for (const int64_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::Sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;  // Otherwise the step may be of any size.
  return result;
}

Layout Layout::WithAxesReplaced(int64_t begin, int64_t end, const Shape& extents) const {
  Layout result = *this;
  result.shape.insert(result.shape.erase(result.shape.begin() + begin, result.shape.begin() + end),
                      extents.begin(), extents.end());
  result.strides.insert(
      result.strides.erase(result.strides.begin() + begin, result.strides.begin() + end),
      extents.size(), 0);
  return result;
}

std::optional<Layout> Layout::Reshaped(const Shape& target) const {
  Layout result = RowMajor(target);
  if (ElementCount(target) == 0) return result;
  result.offset = offset;
  Layout left = Collapsed();
  for (size_t axis = target.size(); axis-- > 0;) {
    if (target[axis] == 1) continue;
    if (left.shape.back() % target[axis] != 0) return std::nullopt;
    result.strides[axis] = left.strides.back();
    left.strides.back() *= target[axis];
    if ((left.shape.back() /= target[axis]) > 1) continue;
    left.shape.pop_back();
    left.strides.pop_back();
  }
  return result;
}

int64_t Layout::OffsetOf(int64_t position) const {
  int64_t result = offset;
  for (size_t axis = shape.size(); position > 0 && axis-- > 0; position /= shape[axis]) {
    result += position % shape[axis] * strides[axis];
  }
  return result;
}

Layout Layout::Collapsed() const {
  Layout result{.offset = offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!result.shape.empty() && result.strides.back() == shape[axis] * strides[axis]) {
      result.shape.back() *= shape[axis];
      result.strides.back() = strides[axis];
    } else {
      result.shape.push_back(shape[axis]);
      result.strides.push_back(strides[axis]);
    }
  }
  return result.shape.empty() ? Layout{{1}, {1}, offset} : result;
}

}  // namespace tensord
