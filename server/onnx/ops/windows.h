// The geometry of ONNX's convolutions and poolings.
#pragma once

#include "server/onnx/node.h"

namespace tensord::onnx {

inline constexpr std::string_view kConvolutionAttributes =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides";

// Each list has an entry for each spatial axis.
struct Windows {
  // `extents` are those of the image.
  Windows(const Node& n, const Ints& extents, Ints given);

  int64_t rank() const { return std::ssize(window); }
  int64_t Span(int64_t axis) const { return (window[axis] - 1) * dilation[axis] + 1; }
  // As our ops take them.
  Attributes ToAttributes() const;

  Ints window;
  Ints stride;
  Ints dilation;
  Ints before;
  Ints after;
};

// All of its extents but the first two.
Ints SpatialExtents(const Array& x);

// With the node's attributes. The bias may be left out.
Array Convolve(const Node& n, const Array& x, const Array& weight, const Array& bias);

}  // namespace tensord::onnx
