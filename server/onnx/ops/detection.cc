// Ops on boxes.
#include <algorithm>
#include <array>
#include <cmath>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

// The low and the high end along each of two axes.
using Box = std::array<std::array<float, 2>, 2>;

Box BoxAt(const float* numbers, bool is_centred) {
  Box box{};
  for (const int axis : {0, 1}) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    box[axis] =
        is_centred ? std::array{a - b / 2, a + b / 2} : std::array{std::min(a, b), std::max(a, b)};
  }
  return box;
}

float IntersectionOverUnion(const Box& a, const Box& b) {
  const auto area = [](const Box& box) {
    return (box[0][1] - box[0][0]) * (box[1][1] - box[1][0]);
  };
  float shared = 1;
  for (const int axis : {0, 1}) {
    shared *= std::max(std::min(a[axis][1], b[axis][1]) - std::max(a[axis][0], b[axis][0]), 0.0F);
  }
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

// Each choice depends on all before it, so the device only sorts, and the host chooses.
Arrays NonMaxSuppression(const Node& n) {
  RequireRank(n[1], 3, 3);
  const auto [batch, classes, count] =
      std::tuple(Extent(n[1], 0), Extent(n[1], 1), Extent(n[1], 2));
  const auto is_given = [&](size_t input) { return n[input].given() && n[input].count() > 0; };
  const int64_t most = is_given(2) ? ReadInt(n[2]) : 0;
  const double most_overlap = is_given(3) ? ReadFloat(n[3]) : 0;
  const Array order = Do("argsort", n[1], {{"descending", true}});
  const Array sorted = Do("take_along_axis", {n[1], order});
  const Array candidates = is_given(4) ? Where(Less(Reshape(n[4], {}), sorted), order, -1) : order;
  const Tensor indices = n.tracer().Read(candidates);
  const Tensor boxes = n.tracer().Read(Reshape(Cast(n[0], DType::kFloat32), {batch, count, 4}));
  const bool is_centred = n.Flag("center_point_box");

  // A flag for each candidate, in memory that the request pays for.
  const BufferPtr flags = n.tracer().Scratch(candidates.count());
  auto* is_chosen = reinterpret_cast<bool*>(flags->data());
  const BufferPtr room = n.tracer().Scratch(count * sizeof(Box));
  auto* chosen = reinterpret_cast<Box*>(room->data());
  int64_t chosen_count = 0;
  for (int64_t i = 0; i < candidates.count(); ++i) {
    if (i % count == 0) chosen_count = 0;
    const int64_t index = indices.values<int64_t>()[i];
    is_chosen[i] = false;
    if (index < 0 || chosen_count >= most) continue;
    n.tracer().CheckContinues();
    const Box box =
        BoxAt(&boxes.values<float>()[4 * (i / count / classes * count + index)], is_centred);
    is_chosen[i] = std::none_of(chosen, chosen + chosen_count, [&](const Box& better) {
      return IntersectionOverUnion(box, better) > most_overlap;
    });
    if (is_chosen[i]) chosen[chosen_count++] = box;
  }
  const Array mask = n.tracer().Constant({{DType::kBool, candidates.shape()}, flags});
  Arrays places = DoAll("nonzero", {&mask, 1});
  places[2] = Do("select_index", {order, places[0], places[1], places[2]});
  return Stack(places, 1);
}

// One axis at a time, each bin takes the largest of the elements that a mask leaves it.
Arrays MaxRoiPool(const Node& n) {
  RequireRank(n[0], 4, 4);
  const Ints bins = n.Get<Ints>("pooled_shape");
  const Array scaled = Widen(n[1]) * n.Float("spatial_scale", 1);
  const Array corners = Do("trunc", scaled + Do("copysign", {0.5, scaled}));
  Array x = Do("take", {n[0], Cast(At(n[1], 1, 0), DType::kInt64)}, {{"axis", 0}});
  for (const int64_t axis : {1, 0}) {
    const Array start = Along(At(corners, 1, 2 - axis), 0, 5);
    const Array size =
        Maximum(Along(At(corners, 1, 4 - axis), 0, 5) - start + 1, 1) / bins.at(axis);
    const Array bin = Along(n.Counting(bins.at(axis), size.dtype()), 2 + axis, 5);
    const Array place = Along(n.Counting(Extent(x, 2 + axis), size.dtype()), 3 + axis, 5) - start;
    const Array is_in =
        AtMost(Do("floor", bin * size), place) & Less(place, Do("ceil", (bin + 1) * size));
    x = Do("max", Where(is_in, Unsqueeze(x, 2 + axis), -kInfinity), {{"axis", 3 + axis}});
  }
  return Where(Equal(x, -kInfinity), 0, x);
}

}  // namespace

Operators DetectionOperators() {
  return {
      {"MaxRoiPool", MaxRoiPool, "pooled_shape spatial_scale"},
      {"NonMaxSuppression", NonMaxSuppression, "center_point_box"},
  };
}

}  // namespace tensord::onnx
