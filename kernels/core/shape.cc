#include "kernels/core/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"

namespace tensord {

absl::Status CheckShape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Error(Reason::kShape, "a shape may have {} axes, not {}", kMaxRank, shape.size());
  }
  int64_t room = kMaxElements;
  for (const int64_t extent : shape) {
    if (extent < 0) return Error(Reason::kShape, "shape {} has a negative extent", ToString(shape));
    room /= std::max<int64_t>(extent, 1);
  }
  if (room == 0) {
    return Error(Reason::kShape, "shape {} is too large: the limit is 2^58 elements",
                 ToString(shape));
  }
  return absl::OkStatus();
}

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent) {
      return Error(Reason::kShape, "cannot broadcast shapes {} and {} together", ToString(a),
                   ToString(b));
    }
    ++extent;
  }
  RETURN_IF_ERROR(CheckShape(result));
  return result;
}

std::string ToString(const Shape& shape) {
  const auto shown = static_cast<ptrdiff_t>(std::min(shape.size(), kMaxRank));
  return fmt::format("[{}{}]", fmt::join(shape.begin(), shape.begin() + shown, ", "),
                     shape.size() > kMaxRank ? ", ..." : "");
}

}  // namespace tensord
