// Windows that slide over the last axes of a tensor: what convolution, pooling and padding share.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kernels/ops/op.h"

namespace tensord {

// Images have the shape [batch, channels, 1 to 3 extents].
inline constexpr int64_t kLeadingAxes = 2;

// What is added at each end of an axis.
struct Margins {
  int64_t before = 0;
  int64_t after = 0;
};

// How a window moves along one axis. No field, and no span, is above kMaxElements.
struct Slide {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Margins padding;
  // Of the places where the window stops.
  int64_t count = 1;

  // From the window's first element to its last.
  int64_t span() const { return (window - 1) * dilation + 1; }
};

// The maximum of no elements: what is below every other value of a real dtype.
Scalar Lowest(DType dtype);

// Fails unless all of `numbers` are from `least` to kMaxElements.
absl::Status CheckSizes(std::string_view name, const Ints& numbers, int64_t least);

// The same, for a list with one entry for each of `axes` or one for all. Returns one for each.
absl::StatusOr<Ints> ForEachAxis(std::string_view name, Ints numbers, int64_t axes, int64_t least);

// One for each extent of `images`, from the attributes `stride`, `padding` and `dilation`. Their
// counts are left to the caller. Without a stride, each window starts where the last one ended.
absl::StatusOr<std::vector<Slide>> SlidesOf(const OpCall& call, const Value& images,
                                            const Ints& windows);

// Sets the counts, and returns the shape of `images` with them as its extents. If it `rounds_up`, a
// last window may stick out of the padding, but none starts after the image.
absl::StatusOr<Shape> CountWindows(const Value& images, std::span<Slide> slides, bool rounds_up);

// The windows of `slide` along an axis, from `start` on and without padding. The elements of each
// lie along a new last axis.
Layout Unfolded(const Layout& layout, int64_t axis, const Slide& slide, int64_t start = 0);

// `x` with margins of `fill` on its last axes.
absl::StatusOr<Value> Padded(const Value& x, std::span<const Margins> margins, const Value& fill);

Lowered Conv(const OpCall& call);
Lowered ConvTranspose(const OpCall& call);

}  // namespace tensord
