// Selecting elements by slices, indices or a mask, and replacing them.
#include "kernels/ops/indexing.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/errors.h"
#include "kernels/ops/accumulation.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

// What the attributes select of `layout`, by Python's rules.
absl::StatusOr<Layout> Sliced(const OpCall& call, Layout layout) {
  const auto& starts = call.Get<Ints>("starts");
  const auto& stops = call.Get<Ints>("stops");
  const Ints* given_axes = call.Find<Ints>("axes");
  const Ints* given_steps = call.Find<Ints>("steps");
  Ints leading(starts.size());
  std::iota(leading.begin(), leading.end(), 0);
  ASSIGN_OR_RETURN(const Ints axes, CheckAxes(given_axes != nullptr ? *given_axes : leading,
                                              std::ssize(layout.shape)));
  const Ints steps = given_steps != nullptr ? *given_steps : Ints(axes.size(), 1);
  if (starts.size() != axes.size() || stops.size() != axes.size() || steps.size() != axes.size()) {
    return Error(Reason::kValue, "axes {}, starts {}, stops {} and steps {} differ in length",
                 ToString(axes), ToString(starts), ToString(stops), ToString(steps));
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) return Error(Reason::kValue, "a step may not be 0");
    const int64_t extent = layout.shape[axes[i]];
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    const auto clamped = [&](int64_t index) {
      const int64_t before = step < 0 ? 1 : 0;
      return std::clamp(index < 0 ? index + extent : index, -before, extent - before);
    };
    const int64_t distance = (clamped(stops[i]) - clamped(starts[i])) * (step < 0 ? -1 : 1);
    const int64_t count = DivideRoundingUp(std::max<int64_t>(distance, 0), std::abs(step));
    layout = layout.Sliced(axes[i], clamped(starts[i]), count, step);
  }
  return layout;
}

// The values, in the dtype of the first operand. As in NumPy, they may have spare leading extents
// of 1.
absl::StatusOr<Value> NewValues(const OpCall& call, size_t rank) {
  Value values = call.op.inputs[1].name == "values" ? call.operands[1] : call.operands.back();
  const DType dtype = call.operands[0].dtype;
  if (IsComplex(values.dtype) && !IsComplex(dtype)) {
    return Error(Reason::kDType, "cannot put complex values in a {} tensor", NameOf(dtype));
  }
  if (values.weak) return InDType(values, dtype);
  Shape shape = values.shape();
  while (shape.size() > rank && shape[0] == 1) shape.erase(shape.begin());
  return Reshape(values, shape);
}

// The same, broadcast to what is selected.
absl::StatusOr<Value> NewValuesFor(const OpCall& call, const Shape& selected) {
  ASSIGN_OR_RETURN(const Value values, NewValues(call, selected.size()));
  RETURN_IF_ERROR(InContext("values", CheckBroadcast(values.shape(), selected)));
  return BroadcastTo(values, selected);
}

Lowered SliceOp(const OpCall& call) {
  ASSIGN_OR_RETURN(Layout layout, Sliced(call, call.operands[0].layout));
  return call.operands[0].ViewedAs(std::move(layout));
}

Lowered UpdateSlice(const OpCall& call) {
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(const Layout places, Sliced(call, Layout::RowMajor(x.shape())));
  return Update(call, x, places);
}

// What index tensors select of some neighbouring axes.
struct Selection {
  // The other axes, with the indices' shape in place of those, at a stride of 0.
  Layout others;
  // Of the indices' shape, with an extent of 1 for each axis after it.
  Value offsets;
};

absl::StatusOr<Selection> Select(const OpCall& call, const Layout& layout,
                                 std::span<const Value> indices) {
  const int64_t rank = std::ssize(layout.shape);
  ASSIGN_OR_RETURN(const int64_t first, call.Axis(rank));
  const int64_t end = first + std::ssize(indices);
  if (end > rank) {
    return Error(Reason::kIndex, "{} index tensors from axis {} on are too many for shape {}",
                 indices.size(), first, ToString(layout.shape));
  }
  ASSIGN_OR_RETURN(Shape shape, CommonShape(indices));
  Selection selection{layout.WithAxesReplaced(first, end, shape)};
  RETURN_IF_ERROR(CheckShape(selection.others.shape));
  for (int64_t axis = first; axis < end; ++axis) {
    ASSIGN_OR_RETURN(const Value index, CheckIndices(indices[axis - first], layout.shape, axis));
    const Value offset = layout.strides[axis] == 1 ? index : index * layout.strides[axis];
    selection.offsets = axis == first ? offset : selection.offsets + offset;
  }
  shape.resize(shape.size() + rank - end, 1);
  selection.offsets = Reshape(selection.offsets, shape);
  return selection;
}

Lowered SelectIndex(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Selection selection, Select(call, x.layout, call.operands.subspan(1)));
  return Gather(x.ViewedAs(selection.others), selection.offsets);
}

// Turns each offset that comes again later into -1. So the last wins, whichever thread is first.
// Each is the start of one of `rows` rows, of `length` elements.
Value WithoutRepeats(const Value& given, int64_t rows, int64_t length) {
  // Up to this many rows for each offset, a table of the rows takes no more memory than a sort.
  constexpr int64_t kDense = 8;
  if (given.count() <= 1 || length == 0) return given;
  Emitter& emit = *given.emit;
  const Value offsets = Flatten(given);
  const int64_t count = offsets.count();
  const Value row = length == 1 ? offsets : Apply(Opcode::kFloorDivide, offsets, length);
  if (rows / kDense <= count) {
    const DType dtype = count <= INT32_MAX ? DType::kInt32 : DType::kInt64;
    const Value turn = IndicesAlong(emit, {count}, 0, dtype);
    const Value last = Accumulated(Opcode::kMaximum, Filled(emit, {dtype, {1, rows, 1}}, 0),
                                   Reshape(row, {1, count}), Reshape(turn, {1, count, 1}));
    return Reshape(Where(Equal(Take(Flatten(last), row), turn), offsets, -1), given.shape());
  }
  const Value order =
      OrderOf(Cast(row, rows <= UINT32_MAX ? DType::kUint32 : DType::kUint64), count);
  const Value earlier = Slice(order, 0, 0, count - 1);
  const Value later = Slice(order, 0, 1, count - 1);
  const Value losers = Where(Equal(Take(offsets, earlier), Take(offsets, later)), earlier, -1);
  return Reshape(Replace(offsets, {{count - 1}, {0}}, FilledLike(losers, -1), losers),
                 given.shape());
}

Lowered UpdateIndex(const OpCall& call) {
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  const std::span indices = call.operands.subspan(1, call.operands.size() - 2);
  ASSIGN_OR_RETURN(const Selection selection, Select(call, Layout::RowMajor(x.shape()), indices));
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const auto first = x.shape().begin() + axis;
  const auto end = first + std::ssize(indices);
  return Update(call, x, selection.others,
                WithoutRepeats(selection.offsets, ElementCount({first, end}),
                               ElementCount({end, x.shape().end()})));
}

absl::StatusOr<Opcode> Combination(const std::string& name, DType dtype) {
  if (name == "add") return Opcode::kAdd;
  if (name == "multiply") return Opcode::kMultiply;
  if (name != "max" && name != "min") {
    return Error(Reason::kValue, R"(combine must be "add", "multiply", "max" or "min", not {})",
                 Quote(name));
  }
  if (!IsComplex(dtype)) return name == "max" ? Opcode::kMaximum : Opcode::kMinimum;
  return Error(Reason::kDType, "expected a real dtype for {}, not {}", name, NameOf(dtype));
}

Lowered AccumulateIndex(const OpCall& call) {
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(const Opcode combine, Combination(call.Get<std::string>("combine"), x.dtype));
  const std::span indices = call.operands.subspan(1, call.operands.size() - 2);
  ASSIGN_OR_RETURN(const Selection selection, Select(call, Layout::RowMajor(x.shape()), indices));
  ASSIGN_OR_RETURN(const Value values, NewValuesFor(call, selection.others.shape));
  if (values.count() == 0) return x;
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const int64_t outer = ElementCount({x.shape().begin(), x.shape().begin() + axis});
  const int64_t length = selection.offsets.count();
  const int64_t inner = values.count() / outer / length;
  return Reshape(
      Accumulated(combine, Reshape(x, {outer, x.count() / outer / inner, inner}),
                  Reshape(selection.offsets, {1, length}), Reshape(values, {outer, length, inner})),
      x.shape());
}

Lowered TakeAlongAxis(const OpCall& call) {
  const Value& x = call.operands[0];
  const Value& indices = call.operands[1];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  Shape others = x.shape();
  others[axis] = 1;
  if (indices.rank() != x.rank() || !BroadcastShapes(others, indices.shape()).ok()) {
    return Error(Reason::kShape,
                 "indices of shape {} must have the rank of shape {}, and broadcast with it in all "
                 "but axis {}",
                 ToString(indices.shape()), ToString(x.shape()), axis);
  }
  ASSIGN_OR_RETURN(const Value checked, CheckIndices(indices, x.shape(), axis));
  return TakeAlong(x, checked, axis);
}

// The shape of x with the axes that the mask covers as one.
absl::StatusOr<Shape> RowsUnder(const Value& mask, const Value& x) {
  if (mask.dtype != DType::kBool) {
    return Error(Reason::kDType, "the mask must be bool, not {}", NameOf(mask.dtype));
  }
  if (mask.rank() > x.rank() ||
      !std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin())) {
    return Error(Reason::kIndex, "a mask of shape {} does not match the first axes of shape {}",
                 ToString(mask.shape()), ToString(x.shape()));
  }
  Shape rows = x.layout.WithAxesReplaced(0, mask.rank(), {mask.count()}).shape;
  RETURN_IF_ERROR(CheckShape(rows));
  return rows;
}

Measurement MeasureMask(const Value& mask) {
  const auto [so_far, total] = CountTrue(mask);
  return {total, {mask, so_far}};
}

// Where the mask that was measured is true.
Value TruePlaces(const OpCall& call) { return ListTrue(call.kept[0], call.kept[1], call.extent); }

Measured MeasureSelection(const OpCall& call) {
  RETURN_IF_ERROR(RowsUnder(call.operands[1], call.operands[0]).status());
  return MeasureMask(Flatten(call.operands[1]));
}

Lowered SelectMask(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Shape rows, RowsUnder(call.operands[1], x));
  return Take(Reshape(x, rows), TruePlaces(call));
}

Lowered UpdateMask(const OpCall& call) {
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(const Value mask, Strong(call.operands[1]));
  ASSIGN_OR_RETURN(const Shape rows, RowsUnder(mask, x));
  ASSIGN_OR_RETURN(Value values, NewValues(call, rows.size()));
  Shape selected = rows;
  selected[0] = values.rank() == std::ssize(rows) ? values.shape()[0] : 1;
  RETURN_IF_ERROR(InContext("values", CheckBroadcast(values.shape(), selected)));
  values = BroadcastTo(values, selected);
  if (const int64_t count = selected[0]; count != 1) {
    const auto [so_far, total] = CountTrue(Flatten(mask));
    const Requirement as_many{count, count, Reason::kShape, "the mask selects ",
                              fmt::format(", but there are values for {}", count)};
    RETURN_IF_ERROR(RequireAll(total, as_many).status());
    if (count == 0) return x;
    // A GPU goes on after a wrong count. Then nothing is listed, and nothing is written.
    const Value is_right = Equal(total, count);
    const Layout places = Layout::RowMajor(rows).WithAxesReplaced(0, 1, {count});
    const Value starts = ListTrue(Flatten(mask) & is_right, so_far, count) * (x.count() / rows[0]);
    Shape column(rows.size(), 1);
    column[0] = count;
    return Replace(x, places, values, Reshape(Where(is_right, starts, -1), column));
  }
  Shape column(rows.size(), 1);
  column[0] = rows[0];
  const Value updated =
      Where(Reshape(mask, column), Cast(BroadcastTo(values, rows), x.dtype), Reshape(x, rows));
  return Reshape(updated, x.shape());
}

Measured MeasureNonzero(const OpCall& call) {
  RETURN_IF_ERROR(CheckRankAtLeast(call.operands[0], 1));
  return MeasureMask(Flatten(Cast(call.operands[0], DType::kBool)));
}

Lowered Nonzero(const OpCall& call) {
  const Value& x = call.operands[0];
  Value flat = TruePlaces(call);
  Values indices(x.rank());
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Value outer = Apply(Opcode::kFloorDivide, flat, x.shape()[axis]);
    indices[axis] = flat - outer * x.shape()[axis];
    flat = outer;
  }
  indices[0] = flat;
  return indices;
}

}  // namespace

absl::StatusOr<Value> Update(const OpCall& call, const Value& x, const Layout& places,
                             const Value& offsets) {
  ASSIGN_OR_RETURN(const Value values, NewValuesFor(call, places.shape));
  return Replace(x, places, values, offsets);
}

Op Updating(Op op) {
  op.promotes = op.keeps_type = true;
  return op;
}

std::vector<Op> IndexingOps() {
  using Spec = AttributeSpec;
  constexpr AttributeType kInts = AttributeType::kInts;
  const std::vector slices = {Spec::Optional("axes", kInts), Spec::Required("starts", kInts),
                              Spec::Required("stops", kInts), Spec::Optional("steps", kInts)};
  const Spec first_axis = Spec::Defaulted("axis", 0);
  return {
      {"slice",
       "x[start:stop:step] along each of axes, by default the first ones, as in Python.",
       {"x"},
       slices,
       SliceOp},
      {"take",
       "The slices of x at these indices along an axis.",
       {"x", "indices"},
       {Spec::Optional("axis", AttributeType::kInt)},
       SelectIndex},
      {"take_along_axis",
       "For each line of x along an axis, the elements at that line's indices.",
       {"x", "indices"},
       {Spec::Defaulted("axis", -1)},
       TakeAlongAxis},
      {"select_index",
       "x[i, j, ...] for index tensors that broadcast together, the first for `axis`.",
       {"x", "indices..."},
       {first_axis},
       SelectIndex},
      {.name = "select_mask",
       .summary = "x[mask], for a bool mask of the shape of x's first axes.",
       .inputs = {"x", "mask"},
       .lower = SelectMask,
       .measure = MeasureSelection},
      {.name = "nonzero",
       .summary = "The indices of the nonzero elements, as a tensor for each axis.",
       .inputs = {"x"},
       .lower = Nonzero,
       .outputs = {"indices..."},
       .measure = MeasureNonzero},
      Updating({"update_slice",
                "x with values in place of what slice selects.",
                {"x", "values"},
                slices,
                UpdateSlice}),
      Updating({"update_index",
                "x with values in place of what select_index selects. Of repeated indices, the "
                "last wins.",
                {"x", "indices...", "values"},
                {first_axis},
                UpdateIndex}),
      Updating({"accumulate_index",
                R"(x with values combined in turn with what select_index selects, by "add", )"
                R"("multiply", "max" or "min". Repeated indices all count.)",
                {"x", "indices...", "values"},
                {first_axis, Spec::Defaulted("combine", "add")},
                AccumulateIndex}),
      Updating({"update_mask",
                "x with values in place of what select_mask selects.",
                {"x", "mask", "values"},
                {},
                UpdateMask}),
  };
}

}  // namespace tensord
