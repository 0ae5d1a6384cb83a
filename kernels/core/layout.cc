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
  Layout result{target, std::vector<int64_t>(target.size())};
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

Layout Layout::Collapsed() const {
  Layout result;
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
  return result.shape.empty() ? Layout{{1}, {1}} : result;
}

}  // namespace tensord
