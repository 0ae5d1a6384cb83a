// Ops that read an image between its elements.
#include <algorithm>
#include <cmath>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/onnx/ops/windows.h"

namespace tensord::onnx {
namespace {

// One of the elements along an axis that a sample is made of.
struct Tap {
  Array index;
  Array weight;
};
using Taps = std::vector<Tap>;

Taps LinearTaps(const Array& place) {
  const Array low = Do("floor", place);
  return {{low, 1 - (place - low)}, {low + 1, place - low}};
}

// Keys's cubic, with a slope of -0.75.
Taps CubicTaps(const Array& place) {
  constexpr double kSlope = -0.75;
  const Array low = Do("floor", place);
  Taps taps;
  for (const int offset : {-1, 0, 1, 2}) {
    const Array distance = Do("abs", place - (low + offset));
    const Array factor = offset == 0 || offset == 1 ? ((kSlope + 2) * distance - 1) * distance - 1
                                                    : kSlope * (2 - distance) * (2 - distance);
    taps.push_back({low + offset, (distance - 1) * factor});
  }
  return taps;
}

// `image` is [batch, channels, extents], and the result [samples, channels]. All else broadcasts to
// the samples' shape. A tap outside the image counts as 0. `combine` joins the weighted elements.
Array Sample(const Array& image, const Array& batch, const std::vector<Taps>& taps_by_axis,
             std::string_view combine = "add") {
  struct Corner {
    Arrays operands;
    Array weight;
  };
  std::vector<Corner> corners = {{{MoveAxis(Widen(image), 1, -1), batch}, 1}};
  int64_t axis = 2;
  for (const Taps& taps : taps_by_axis) {
    const int64_t last = Extent(image, axis++) - 1;
    for (const Corner& partial : std::exchange(corners, {})) {
      for (const auto& [index, weight] : taps) {
        Corner& corner = corners.emplace_back(partial);
        corner.operands.push_back(Clamp(Cast(index, DType::kInt64), 0, last));
        corner.weight = partial.weight * Where(Less(index, 0) | Less(last, index), 0, weight);
      }
    }
  }
  Array result;
  for (const auto& [operands, weight] : corners) {
    const Array factor = Unsqueeze(weight, -1);
    const Array term = Where(Equal(factor, 0), 0, Do("select_index", operands) * factor);
    result = result.given() ? Do(combine, {result, term}) : term;
  }
  return result;
}

// Folds `place` into the range between the two, as a ray between mirrors.
Array Reflected(const Array& place, double least, double most) {
  const double width = most - least;
  if (width <= 0) return place * 0 + least;
  return most - Do("abs", Do("remainder", {place - least, 2 * width}) - width);
}

Arrays GridSample(const Node& n) {
  RequireRank(n[0], 3, 6);
  const int64_t rank = n[0].rank() - 2;
  RequireRank(n[1], rank + 2, rank + 2);
  const std::string mode = n.Text("mode", "linear");
  const std::string padding = n.Text("padding_mode", "zeros");
  const double margin = n.Flag("align_corners") ? 0 : 0.5;
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto last = static_cast<double>(Extent(n[0], 2 + axis) - 1);
    const auto brought_in = [&](const Array& place) {
      if (padding == "zeros") return place;
      return Clamp(padding == "border" ? place : Reflected(place, -margin, last + margin), 0, last);
    };
    const Array place = (Widen(At(n[1], -1, rank - 1 - axis)) + 1) * (last / 2 + margin) - margin;
    if (mode == "nearest") {
      taps.push_back({{Do("round", brought_in(place)), Do("ones_like", place)}});
    } else if (mode.ends_with("linear")) {
      taps.push_back(LinearTaps(brought_in(place)));
    } else {
      taps.push_back(CubicTaps(place));
      for (Tap& tap : taps.back()) tap.index = brought_in(tap.index);
    }
  }
  const Array batch = Along(n.Counting(Extent(n[0], 0)), 0, rank + 1);
  return Cast(MoveAxis(Sample(n[0], batch, taps), -1, 1), n[0].dtype());
}

Arrays AffineGrid(const Node& n) {
  const Ints size = ReadInts(n[1]);
  const int64_t rank = std::ssize(size) - 2;
  RequireRank(n[0], 3, 3);
  if (rank < 2 || rank > 3 || Extent(n[0], 2) != rank + 1) {
    Fail(Reason::kShape, "size {} does not suit theta of shape {}", ToString(size),
         ToString(n[0].shape()));
  }
  Shape spread(rank + 2, 1);
  spread.front() = Extent(n[0], 0);
  spread.back() = rank;
  const auto column = [&](int64_t index) { return Reshape(At(Widen(n[0]), 2, index), spread); };
  Array grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t extent = CheckedSize("size", size[2 + axis], 0);
    const Array index = n.Counting(extent, DType::kFloat64);
    const Array place = n.Flag("align_corners") ? index * 2 / std::max<int64_t>(extent - 1, 1) - 1
                                                : (index * 2 + 1) / extent - 1;
    grid = grid + column(rank - 1 - axis) * Along(Cast(place, grid.dtype()), 1 + axis, rank + 2);
  }
  return Cast(grid, n[0].dtype());
}

Arrays DeformConv(const Node& n) {
  RequireRank(n[0], 3, 5);
  const Windows windows(n, SpatialExtents(n[0]), SpatialExtents(n[1]));
  const int64_t rank = windows.rank();
  const int64_t taps = ElementCount(windows.window);
  const int64_t groups = n.Count("offset_group", 1);
  const Ints counts = SpatialExtents(n[2]);
  // Each group of offsets is an image of its own. Samples are [image, window..., count...].
  const Array images = Merged(Grouped(n[0], 1, groups), 0, 2);
  Shape samples = {Extent(images, 0)};
  samples.insert(samples.end(), windows.window.begin(), windows.window.end());
  samples.insert(samples.end(), counts.begin(), counts.end());
  const Array offsets = Reshape(Widen(n[2]), {samples[0], taps, rank, ElementCount(counts)});
  std::vector<Taps> places;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Array regular =
        Along(n.Counting(windows.window[axis]) * windows.dilation[axis], 1 + axis, 1 + 2 * rank) +
        Along(n.Counting(counts.at(axis)) * windows.stride[axis], 1 + rank + axis, 1 + 2 * rank) -
        windows.before[axis];
    places.push_back(
        LinearTaps(Reshape(At(offsets, 2, axis), samples) + Cast(regular, offsets.dtype())));
  }
  Array columns = Sample(images, Along(n.Counting(samples[0]), 0, 1 + 2 * rank), places);
  if (n[4].given()) columns = columns * Unsqueeze(Reshape(n[4], samples), -1);
  const Array filters = Merged(Grouped(Widen(n[1]), 0, n.Count("group", 1)), 2, 3 + rank);
  columns = Reshape(MoveAxis(columns, -1, 1), {Extent(n[0], 0), Extent(filters, 0),
                                               Extent(filters, 2), ElementCount(counts)});
  Array y = Merged(MatMul(filters, columns), 1, 3);
  if (n[3].given()) y = y + Unsqueeze(n[3], 1);
  Shape shape = {Extent(y, 0), Extent(y, 1)};
  shape.insert(shape.end(), counts.begin(), counts.end());
  return Reshape(Cast(y, n[0].dtype()), shape);
}

// Samples are [region, row, column, sample's row in its bin, sample's column].
Arrays RoiAlign(const Node& n) {
  RequireRank(n[0], 4, 4);
  const bool is_centred =
      n.Text("coordinate_transformation_mode", n.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const Array corners = Widen(n[1]) * n.Float("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  const int64_t ratio = CheckedSize("sampling_ratio", n.Int("sampling_ratio", 0), 0);
  std::vector<Taps> taps;
  Array is_used = true;
  Array count = 1;
  for (const int64_t axis : {0, 1}) {
    const int64_t bins = n.Count(axis == 0 ? "output_height" : "output_width", 1);
    const Array start = Along(At(corners, 1, 1 - axis), 0, 5);
    const Array length = Along(At(corners, 1, 3 - axis), 0, 5) - start;
    const Array bin = (is_centred ? length : Maximum(length, 1)) / bins;
    const Array samples =
        ratio > 0 ? Do("full_like", bin, {{"fill_value", ratio}}) : Do("ceil", bin);
    const int64_t most = ratio > 0          ? ratio
                         : bin.count() == 0 ? 1
                                            : std::max<int64_t>(ReadInt(Do("max", samples)), 1);
    const Array sample = Along(n.Counting(most, bin.dtype()), 3 + axis, 5);
    const Array place = start + Along(n.Counting(bins, bin.dtype()), 1 + axis, 5) * bin +
                        (sample + 0.5) * bin / Maximum(samples, 1);
    const int64_t extent = Extent(n[0], 2 + axis);
    taps.push_back(LinearTaps(Clamp(place, 0, extent - 1)));
    for (Tap& tap : taps.back())
      tap.weight = Where(Less(place, -1) | Less(extent, place), 0, tap.weight);
    is_used = is_used & Less(sample, samples);
    count = count * samples;
  }
  const bool is_mean = n.Text("mode", "avg") == "avg";
  const Array values = Where(Unsqueeze(is_used, -1),
                             Sample(n[0], Along(n[2], 0, 5), taps, is_mean ? "add" : "maximum"),
                             is_mean ? 0 : -kInfinity);
  const Array counts = At(count, 4, 0);
  const Array pooled = is_mean ? Sum(values, {3, 4}) / Maximum(counts, 1)
                               : Where(Less(counts, 1), 0, Do("max", values, {{"axis", {3, 4}}}));
  return Cast(MoveAxis(pooled, -1, 1), n[0].dtype());
}

}  // namespace

Operators SamplingOperators() {
  return {
      {"AffineGrid", AffineGrid, "align_corners"},
      {"DeformConv", DeformConv, "dilations group kernel_shape offset_group pads strides"},
      {"GridSample", GridSample,
       "align_corners mode=nearest|linear|cubic|bilinear|bicubic "
       "padding_mode=zeros|border|reflection"},
      {"RoiAlign", RoiAlign,
       "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height "
       "output_width sampling_ratio spatial_scale"},
  };
}

}  // namespace tensord::onnx
