// Convolutions and poolings.
#include "server/onnx/ops/windows.h"

#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Ints SizesOf(const Node& n, const char* name, size_t count, int64_t least) {
  Ints sizes = n.Get<Ints>(name, Ints(count, least));
  if (sizes.size() != count) {
    Fail(Reason::kShape, "{} {} must have {} entries", name, ToString(sizes), count);
  }
  for (const int64_t size : sizes) CheckedSize(name, size, least);
  return sizes;
}

// The place in the flattened image of each element of each window, as [window..., count...], or -1
// in the padding. With `columns_first`, the first axis varies fastest.
Array PlacesInWindows(const Node& n, const Windows& windows, const Ints& extents,
                      const Ints& counts, bool columns_first = false) {
  const int64_t rank = windows.rank();
  Array places = 0;
  Array is_inside = true;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t axis = columns_first ? rank - 1 - i : i;
    const Array index =
        Along(n.Counting(windows.window[axis]) * windows.dilation[axis], axis, 2 * rank) +
        Along(n.Counting(counts[axis]) * windows.stride[axis], rank + axis, 2 * rank) -
        windows.before[axis];
    places = (i == 0 ? index : places * extents[axis] + index);
    is_inside = is_inside & AtMost(0, index) & Less(index, extents[axis]);
  }
  return Merged(Merged(Where(is_inside, places, -1), rank, 2 * rank), 0, rank);
}

Arrays Conv(const Node& n) { return Convolve(n, n[0], n[1], n[2]); }

Arrays ConvTranspose(const Node& n) {
  const Ints extents = SpatialExtents(n[0]);
  Windows windows(n, extents, SpatialExtents(n[1]));
  const int64_t rank = windows.rank();
  Ints added = SizesOf(n, "output_padding", rank, 0);
  const std::string automatic = n.Text("auto_pad", "NOTSET");
  const Ints asked = n.Get<Ints>("output_shape", Ints());
  for (int64_t axis = 0; axis < rank && (!asked.empty() || automatic.starts_with("SAME")); ++axis) {
    const int64_t size = asked.empty()
                             ? Times(extents[axis], windows.stride[axis])
                             : CheckedSize("output_shape", asked.at(asked.size() - rank + axis), 0);
    const int64_t spare =
        Times(extents[axis] - 1, windows.stride[axis]) + added[axis] + windows.Span(axis) - size;
    const int64_t cut = std::max<int64_t>(spare, 0);
    windows.before[axis] = automatic == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    windows.after[axis] = cut - windows.before[axis];
    added[axis] += cut - spare;
  }
  Attributes attributes = windows.ToAttributes();
  attributes.insert({{"output_padding", added}, {"groups", n.Int("group", 1)}});
  return Do("conv_transpose", {n[0], n[1], n[2]}, std::move(attributes));
}

Arrays CausalConvWithState(const Node& n) {
  RequireRank(n[0], 3, 3);
  const int64_t dilation = n.Int("dilation", 1);
  const int64_t history = Times(Extent(n[1], 2) - 1, dilation);
  const int64_t length = Extent(n[0], 2);
  const Array all = n[3].given() ? Concat({n[3], n[0]}, 2) : Pad(n[0], {0, 0, history, 0, 0, 0});
  const Array state = Slice(all, 2, length, INT64_MAX);
  if (length == 0) return {n[0], state};
  const Array y =
      Do("conv", {Widen(all), n[1], n[2]}, {{"dilation", dilation}, {"groups", Extent(all, 1)}});
  return {Cast(n.Text("activation", "none") == "none" ? y : Do("silu", y), n[0].dtype()), state};
}

Array Pooled(const Node& n, std::string_view op, const Array& x, Attributes attributes = {}) {
  const Windows windows(n, SpatialExtents(x), n.Get<Ints>("kernel_shape"));
  attributes.merge(windows.ToAttributes());
  // Padding that is worked out leaves nothing to round up.
  const bool rounds_up = n.Flag("ceil_mode") && n.Text("auto_pad", "NOTSET") == "NOTSET";
  attributes.insert({{"window", windows.window}, {"ceil_mode", rounds_up}});
  return Do(op, x, std::move(attributes));
}

Arrays AveragePool(const Node& n) {
  return Pooled(n, "avg_pool", n[0], {{"count_include_pad", n.Flag("count_include_pad")}});
}

// A window's sum is its mean times how many of its elements are in the image.
Arrays LpPool(const Node& n) {
  const auto p = static_cast<double>(n.Count("p", 2));
  const Array mean =
      Pooled(n, "avg_pool", Do("pow", {Do("abs", Widen(n[0])), p}), {{"count_include_pad", false}});
  const Ints extents = SpatialExtents(n[0]);
  const Ints counts = SpatialExtents(mean);
  const Array places =
      PlacesInWindows(n, {n, extents, n.Get<Ints>("kernel_shape")}, extents, counts);
  const Array inside = Reshape(Sum(Cast(AtMost(0, places), mean.dtype()), {0}), counts);
  return Cast(Do("pow", {Where(Equal(inside, 0), 0, mean * inside), 1 / p}), n[0].dtype());
}

Arrays MaxPool(const Node& n) {
  const Array x = n[0];
  const Array largest = Pooled(n, "max_pool", x);
  if (!n.Wants(1)) return largest;
  const Ints extents = SpatialExtents(x);
  const Ints counts = SpatialExtents(largest);
  const Windows windows(n, extents, n.Get<Ints>("kernel_shape"));
  const Array places = PlacesInWindows(n, windows, extents, counts);
  const Array elements = Do("take", {Merged(x, 2, x.rank()), places}, {{"axis", 2}});
  const Array is_largest =
      Equal(elements, Unsqueeze(Merged(largest, 2, x.rank()), 2)) | Do("isnan", elements);
  const Array first = Do("argmax", is_largest & AtMost(0, places), {{"axis", 2}});
  const Array place =
      Do("select_index", {PlacesInWindows(n, windows, extents, counts, n.Flag("storage_order")),
                          first, n.Counting(Extent(places, 1))});
  const Array image =
      Reshape(n.Counting(Extent(x, 0) * Extent(x, 1)), {Extent(x, 0), Extent(x, 1), 1});
  return {largest, Reshape(image * ElementCount(extents) + place, largest.shape())};
}

Arrays MaxUnpool(const Node& n) {
  const Ints counts = SpatialExtents(n[0]);
  const Windows windows(n, counts, n.Get<Ints>("kernel_shape"));
  Shape shape = n[0].shape();
  for (int64_t axis = 0; axis < windows.rank(); ++axis) {
    shape[2 + axis] = Times(counts[axis] - 1, windows.stride[axis]) + windows.window[axis] -
                      windows.before[axis] - windows.after[axis];
  }
  const Array zeros = n.Full(n[2].given() ? ReadInts(n[2]) : shape, 0, n[0].dtype());
  return Reshape(Do("update_index", {Flatten(zeros), n[1], n[0]}), zeros.shape());
}

Arrays GlobalPool(const Node& n) {
  Attributes over{{"axis", Between(2, n[0].rank())}, {"keepdims", true}};
  if (n.ours() == "vector_norm") over.emplace("ord", n.Int("p", 2));
  return Do(n.ours(), n[0], std::move(over));
}

Arrays Col2Im(const Node& n) {
  RequireRank(n[0], 3, 3);
  const Ints extents = ReadInts(n[1]);
  OrFail(CheckShape(extents));
  const Windows windows(n, extents, ReadInts(n[2]));
  Ints counts;
  for (int64_t axis = 0; axis < windows.rank(); ++axis) {
    const int64_t padded = extents[axis] + windows.before[axis] + windows.after[axis];
    counts.push_back((padded - windows.Span(axis)) / windows.stride[axis] + 1);
  }
  const Array places = PlacesInWindows(n, windows, extents, counts);
  const int64_t taps = Extent(places, 0);
  Shape shape = {Extent(n[0], 0), Extent(n[0], 1) / taps};
  const Array columns = Reshape(n[0], {shape[0], shape[1], taps, Extent(places, 1)});
  // The place -1 is one more element at the end, which is then cut off.
  const Array zeros = n.Full({shape[0], shape[1], ElementCount(extents) + 1}, 0, n[0].dtype());
  const Array sums = Do("accumulate_index", {zeros, places, columns}, {{"axis", 2}});
  shape.insert(shape.end(), extents.begin(), extents.end());
  return Reshape(Slice(sums, 2, 0, -1), shape);
}

}  // namespace

Windows::Windows(const Node& n, const Ints& extents, Ints given)
    : window(std::move(given)),
      stride(SizesOf(n, "strides", extents.size(), 1)),
      dilation(SizesOf(n, "dilations", extents.size(), 1)) {
  if (window.size() != extents.size() || window.empty()) {
    Fail(Reason::kShape, "a window of {} does not suit an image of {}", ToString(window),
         ToString(extents));
  }
  const Ints pads = SizesOf(n, "pads", 2 * extents.size(), 0);
  const std::string automatic = n.Text("auto_pad", "NOTSET");
  for (int64_t axis = 0; axis < rank(); ++axis) {
    CheckedSize("a window", window[axis], 1);
    const int64_t last = (DivideRoundingUp(extents[axis], stride[axis]) - 1) * stride[axis];
    const int64_t needed =
        automatic == "VALID" ? 0 : std::max<int64_t>(last + Span(axis) - extents[axis], 0);
    const int64_t first_half = automatic == "SAME_UPPER" ? needed / 2 : needed - needed / 2;
    before.push_back(automatic == "NOTSET" ? pads[axis] : first_half);
    after.push_back(automatic == "NOTSET" ? pads[rank() + axis] : needed - first_half);
  }
}

Attributes Windows::ToAttributes() const {
  Ints padding;
  for (int64_t axis = 0; axis < rank(); ++axis)
    padding.insert(padding.end(), {before[axis], after[axis]});
  return {{"stride", stride}, {"dilation", dilation}, {"padding", padding}};
}

Ints SpatialExtents(const Array& x) {
  RequireRank(x, 3);
  return {x.shape().begin() + 2, x.shape().end()};
}

Array Convolve(const Node& n, const Array& x, const Array& weight, const Array& bias) {
  Attributes attributes = Windows(n, SpatialExtents(x), SpatialExtents(weight)).ToAttributes();
  attributes.emplace("groups", n.Int("group", 1));
  return Do("conv", {x, weight, bias}, std::move(attributes));
}

Operators WindowOperators() {
  static const std::string kPooling =
      "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads strides";
  static const std::array kLists = {
      kPooling + " count_include_pad", kPooling + " p", kPooling + " storage_order",
      std::string(kConvolutionAttributes) + " output_padding output_shape"};
  return {
      {"AveragePool", AveragePool, kLists[0]},
      {"CausalConvWithState", CausalConvWithState, "activation=none|silu|swish dilation"},
      {"Col2Im", Col2Im, "dilations pads strides"},
      {"Conv", Conv, kConvolutionAttributes},
      {"ConvTranspose", ConvTranspose, kLists[3]},
      {"GlobalAveragePool", GlobalPool, "", 1, "mean"},
      {"GlobalLpPool", GlobalPool, "p", 2, "vector_norm"},
      {"GlobalMaxPool", GlobalPool, "", 1, "max"},
      {"LpPool", LpPool, kLists[1], 2},
      {"MaxPool", MaxPool, kLists[2]},
      {"MaxUnpool", MaxUnpool, "kernel_shape pads strides"},
  };
}

}  // namespace tensord::onnx
