// Ops that show the same elements in another arrangement, or join and cut them.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Arrays Identity(const Node& n) { return n[0]; }

Arrays ShapeOp(const Node& n) {
  const int64_t rank = n[0].rank();
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = place(n.Int("start", 0));
  const auto extents = n[0].shape().begin();
  return n.Constant(Ints(extents + start, extents + std::max(start, place(n.Int("end", rank)))));
}

Arrays Size(const Node& n) { return n.Full({}, n[0].count(), DType::kInt64); }

Arrays ReshapeOp(const Node& n) {
  Shape shape = ReadInts(n[1]);
  for (int64_t axis = 0; axis < std::ssize(shape) && !n.Flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = Extent(n[0], axis);
  }
  return Reshape(n[0], shape);
}

Arrays FlattenOp(const Node& n) {
  const int64_t given = n.Int("axis", 1);
  const int64_t axis = given == n[0].rank() ? given : AxisOf(given, n[0].rank());
  return Merged(Merged(n[0], axis, n[0].rank()), 0, axis);
}

Arrays Squeeze(const Node& n) {
  const std::optional<Ints> axes = n.IntsFrom(1, "axes");
  return Do("squeeze", n[0], axes && !axes->empty() ? Attributes{{"axis", *axes}} : Attributes());
}

Arrays UnsqueezeOp(const Node& n) {
  return Do("expand_dims", n[0], {{"axis", n.Has("axes") ? n.Get<Ints>("axes") : ReadInts(n[1])}});
}

Arrays Transpose(const Node& n) {
  const Ints axes = Between(0, n[0].rank());
  return Permute(n[0], n.Get<Ints>("perm", Ints(axes.rbegin(), axes.rend())));
}

Arrays ExpandOp(const Node& n) {
  const Shape asked = ReadInts(n[1]);
  OrFail(CheckShape(asked));
  return Expand(n[0], OrFail(BroadcastShapes(n[0].shape(), asked)));
}

Arrays Tile(const Node& n) { return Do("tile", n[0], {{"repetitions", ReadInts(n[1])}}); }

Arrays ConcatOp(const Node& n) { return DoAll("concat", n.inputs(), {{"axis", n.Int("axis")}}); }

Arrays Split(const Node& n) {
  const int64_t axis = n.Int("axis", 0);
  const int64_t extent = Extent(n[0], axis);
  const std::optional<Ints> sizes = n.IntsFrom(1, "split");
  const int64_t count = n.output_count();
  if ((sizes ? std::ssize(*sizes) : n.Int("num_outputs", count)) != count) {
    Fail(Reason::kShape, "it must have an output for each part");
  }
  Arrays parts;
  int64_t start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size =
        sizes ? (*sizes)[i] : std::min(DivideRoundingUp(extent, count), extent - start);
    if (size < 0 || size > extent - start || (i + 1 == count && size < extent - start)) {
      Fail(Reason::kShape, "its parts do not add up to the extent {}", extent);
    }
    parts.push_back(Slice(n[0], axis, start, start + size));
    start += size;
  }
  return parts;
}

Arrays SliceOp(const Node& n) {
  Ints starts = n.IntsFrom(1, "starts").value_or(Ints());
  Ints stops = n.IntsFrom(2, "ends").value_or(Ints());
  const Ints axes = n.IntsFrom(3, "axes").value_or(Between(0, std::ssize(starts)));
  const Ints steps = n.IntsFrom(4, "steps").value_or(Ints(starts.size(), 1));
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] > 0) continue;
    // Unlike NumPy's, a start before the axis is its first element, and the largest end is none.
    starts.at(i) = std::max(starts.at(i), -Extent(n[0], axes.at(i)));
    if (stops.at(i) == INT32_MAX || stops[i] == INT64_MAX) stops[i] = INT64_MIN;
  }
  return Do("slice", n[0],
            {{"starts", starts}, {"stops", stops}, {"axes", axes}, {"steps", steps}});
}

Arrays PadOp(const Node& n) {
  const int64_t rank = n[0].rank();
  const Ints given = n.Has("pads") ? n.Get<Ints>("pads") : ReadInts(n[1]);
  const Ints axes = n[3].given() ? ReadInts(n[3]) : Between(0, rank);
  if (given.size() != 2 * axes.size()) {
    Fail(Reason::kShape, "pads {} must have two entries for each axis", ToString(given));
  }
  Ints widths(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    widths[AxisOf(axes[i], rank)] = given[i];
    widths[AxisOf(axes[i], rank) + rank] = given[i + axes.size()];
  }
  const std::string mode = n.Text("mode", "constant");
  Array fill;
  if (mode == "constant" && n.Has("value")) fill = n.Float("value");
  if (mode == "constant" && n[2].given() && n[2].count() > 0) fill = Reshape(n[2], {});
  return Pad(n[0], widths, fill, mode);
}

Arrays CenterCropPad(const Node& n) {
  const int64_t rank = n[0].rank();
  const Ints sizes = ReadInts(n[1]);
  const Ints axes = n.Get<Ints>("axes", Between(0, rank));
  Ints widths(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = AxisOf(axes[i], rank);
    const int64_t added = CheckedSize("an extent", sizes.at(i), 0) - n[0].shape()[axis];
    widths[axis] = added / 2;
    widths[axis + rank] = added - added / 2;
  }
  return Pad(n[0], widths);
}

Arrays DepthToSpace(const Node& n) {
  RequireRank(n[0], 4, 4);
  const int64_t side = n.Count("blocksize");
  // As [batch, channel, row of a block, column of a block, height, width].
  const Array x = n.Text("mode", "DCR") == "DCR"
                      ? MoveAxis(Grouped(Grouped(n[0], 1, side), 2, side), 3, 1)
                      : Grouped(Grouped(n[0], 1, Extent(n[0], 1) / side / side), 2, side);
  if (Extent(x, 3) != side)
    Fail(Reason::kShape, "the channels are no multiple of blocksize squared");
  return Merged(Merged(Permute(x, {0, 1, 4, 2, 5, 3}), 4, 6), 2, 4);
}

Arrays SpaceToDepth(const Node& n) {
  RequireRank(n[0], 4, 4);
  const int64_t side = n.Count("blocksize");
  const Shape shape = n[0].shape();
  const Array x = Reshape(n[0], {shape[0], shape[1], shape[2] / side, side, shape[3] / side, side});
  const bool is_depth_last = n.Text("mode", "DCR") == "DCR";
  return Merged(Permute(x, is_depth_last ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}), 1, 4);
}

Arrays Trilu(const Node& n) {
  return Do(n.Flag("upper", true) ? "triu" : "tril", n[0],
            {{"k", n[1].given() ? ReadInt(n[1]) : 0}});
}

}  // namespace

Operators ShapeOperators() {
  return {
      {"CenterCropPad", CenterCropPad, "axes"},
      {"Concat", ConcatOp, "axis"},
      {"DepthToSpace", DepthToSpace, "blocksize mode=DCR|CRD"},
      {"Expand", ExpandOp},
      {"Flatten", FlattenOp, "axis"},
      {"Identity", Identity},
      {"Pad", PadOp, "mode=constant|reflect|edge|wrap pads value", 2},
      {"Reshape", ReshapeOp, "allowzero", 5},
      {"Shape", ShapeOp, "start end"},
      {"Size", Size},
      {"Slice", SliceOp, "starts ends axes"},
      {"SpaceToDepth", SpaceToDepth, "blocksize mode=DCR|CRD"},
      {"Split", Split, "axis split num_outputs", 2},
      {"Squeeze", Squeeze, "axes"},
      {"Tile", Tile, "", 6},
      {"Transpose", Transpose, "perm"},
      {"Trilu", Trilu, "upper"},
      {"Unsqueeze", UnsqueezeOp, "axes"},
  };
}

}  // namespace tensord::onnx
