// Resize, and Upsample before it.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

// How an axis is sampled, beside the nearest of our own `coordinates`.
struct Line {
  double scale;
  double shift;
};

// `from` and `to` are the ends of the region to crop, as shares of the axis.
Line LineOf(const std::string& mode, double extent, double size, double scale, double from,
            double to) {
  if (mode == "tf_crop_and_resize") {
    if (size == 1) return {1, (from + to) * (extent - 1) / 2};
    return {(size - 1) / ((to - from) * (extent - 1)), from * (extent - 1)};
  }
  const double unrounded = scale == size / extent ? extent : static_cast<float>(size / scale);
  if (mode == "half_pixel_symmetric") return {scale, (extent - unrounded) / 2};
  if (mode == "pytorch_half_pixel" && size == 1) return {1 / extent, (1 - extent) / 2};
  return {scale, mode == "tf_half_pixel_for_nn" ? 0.5 : 0};
}

// The new extents along `axes`, and the scale of each.
std::pair<Ints, Floats> SizesAndScales(const Node& n, const Ints& axes) {
  const bool is_old = n.opset() < 11;
  Ints sizes = n[3].given() ? ReadInts(n[3]) : Ints();
  Floats scales = !sizes.empty()    ? Floats()
                  : n.Has("scales") ? n.Get<Floats>("scales")
                                    : ReadFloats(n[is_old ? 1 : 2]);
  if (sizes.size() + scales.size() != axes.size()) {
    Fail(Reason::kShape, "it needs a size or a scale for each of {} axes", axes.size());
  }
  const auto extent = [&](size_t i) { return static_cast<double>(Extent(n[0], axes[i])); };
  const auto whole = [](double size) { return CheckedSize("a size", CastTo<int64_t>(size), 0); };
  if (sizes.empty()) {
    for (size_t i = 0; i < axes.size(); ++i)
      sizes.push_back(whole(static_cast<float>(extent(i) * scales[i])));
    return {sizes, scales};
  }
  for (size_t i = 0; i < axes.size(); ++i)
    scales.push_back(static_cast<double>(sizes[i]) / extent(i));
  const std::string policy = n.Text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return {sizes, scales};
  scales.assign(axes.size(),
                policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  for (size_t i = 0; i < axes.size(); ++i) sizes[i] = whole(extent(i) * scales[i] + 0.5);
  return {sizes, scales};
}

Arrays Resize(const Node& n) {
  const bool is_old = n.opset() < 11;
  const Ints listed = n.Get<Ints>("axes", Between(0, n[0].rank()));
  const auto [all_sizes, all_scales] = SizesAndScales(n, listed);
  const std::string coordinates =
      n.Text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const bool crops = coordinates == "tf_crop_and_resize";
  const Floats region = crops ? ReadFloats(n[1]) : Floats(2 * listed.size());

  Ints axes;
  Ints sizes;
  Floats scales;
  Floats shifts;
  bool has_plain_ratios = true;
  Array is_outside = false;
  for (size_t i = 0; i < listed.size(); ++i) {
    const auto extent = static_cast<double>(Extent(n[0], listed[i]));
    const auto size = static_cast<double>(all_sizes[i]);
    const double from = region.at(i);
    const double to = region.at(listed.size() + i);
    if (size == extent && all_scales[i] == 1 && (!crops || (from == 0 && to == 1))) continue;
    const Line line = LineOf(coordinates, extent, size, all_scales[i], from, to);
    axes.push_back(listed[i]);
    sizes.push_back(all_sizes[i]);
    scales.push_back(line.scale);
    shifts.push_back(line.shift);
    has_plain_ratios &= line.scale == size / extent;
    if (!crops) continue;
    // Rounding must not push the last sample over the edge.
    constexpr double kSlack = 1e-9;
    const Array place = n.Counting(all_sizes[i], DType::kFloat64) / line.scale + line.shift;
    is_outside = is_outside | Along(Less(place, -kSlack) | Less(extent - 1 + kSlack, place),
                                    listed[i], n[0].rank());
  }
  if (axes.empty()) return n[0];

  const std::string mode = n.Text("mode", "nearest");
  std::string rounding = n.Text("nearest_mode", is_old ? "floor" : "round_prefer_floor");
  if (rounding.starts_with("round"))
    rounding = rounding.ends_with("floor") ? "half_down" : "half_up";
  const bool is_centred = coordinates.find("half_pixel") != std::string::npos;
  const bool is_shifted = std::ranges::count(shifts, 0) < std::ssize(shifts);
  // Without scales, our op keeps whole numbers and ties exact.
  const Array y = Do("resize",
                     {n[0], has_plain_ratios ? Array() : n.Constant(scales),
                      is_shifted ? n.Constant(shifts) : Array()},
                     {{"size", sizes},
                      {"axes", axes},
                      {"mode", mode},
                      {"rounding", rounding},
                      {"coordinates", is_centred ? "half_pixel"
                                      : crops    ? "asymmetric"
                                                 : coordinates},
                      {"cubic_coefficient", n.Float("cubic_coeff_a", -0.75)},
                      {"antialias", n.Flag("antialias") && mode != "nearest"},
                      {"exclude_outside", n.Flag("exclude_outside")}});
  if (!crops) return y;
  return Where(is_outside,
               Cast(n.Full({}, n.Float("extrapolation_value", 0), DType::kFloat32), y.dtype()), y);
}

}  // namespace

Operators ResizeOperators() {
  return {
      {"Resize", Resize,
       "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|"
       "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
       "cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
       11},
      {"Upsample", Resize, "mode=nearest|linear scales", 7},
  };
}

}  // namespace tensord::onnx
