// Ops that put tensors together, or take one apart and put it together otherwise.
#include <array>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

// Concat, for parts that must have the shape `model` in all but one of its axes.
absl::StatusOr<Value> Join(const OpCall& call, std::span<const Value> parts, const Shape& model,
                           int64_t axis) {
  Shape total = model;
  total[axis] = 0;
  for (const Value& part : parts) {
    Shape expected = model;
    if (part.shape().size() == model.size()) expected[axis] = part.shape()[axis];
    if (part.shape() != expected) {
      return Error(Reason::kShape, "shapes {} and {} must agree in all but axis {}",
                   ToString(model), ToString(part.shape()), axis);
    }
    total[axis] += expected[axis];
    RETURN_IF_ERROR(CheckShape(total));
  }
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(parts));
  return Concat(parts, axis, dtype);
}

Lowered ConcatOp(const OpCall& call) {
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(call.operands[0].rank()));
  return Join(call, call.operands, call.operands[0].shape(), axis);
}

Lowered Stack(const OpCall& call) {
  const Shape& each = call.operands[0].shape();
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(std::ssize(each) + 1));
  Shape expanded = each;
  expanded.insert(expanded.begin() + axis, 1);
  std::vector<Value> parts;
  for (const Value& x : call.operands) {
    if (x.shape() != each) {
      return Error(Reason::kShape, "all shapes must be the same, but {} and {} came",
                   ToString(each), ToString(x.shape()));
    }
    parts.push_back(Reshape(x, expanded));
  }
  return Join(call, parts, expanded, axis);
}

Lowered Unstack(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  const int64_t count = x.shape()[axis];
  if (count > kMaxArity) {
    return Error(Reason::kLimit, "would give {} results, and the limit is {}", count, kMaxArity);
  }
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(Reshape(Slice(x, axis, i, 1), shape));
  return parts;
}

Lowered Roll(const OpCall& call) {
  const Ints* listed = call.Find<Ints>("axis");
  const Ints axes = listed != nullptr ? *listed : Ints{0};
  const auto& shifts = call.Get<Ints>("shift");
  if (shifts.size() != 1 && shifts.size() != axes.size()) {
    return Error(Reason::kValue, "shift {} must have one entry, or one for each axis",
                 ToString(shifts));
  }
  Value x = listed != nullptr ? call.operands[0] : Flatten(call.operands[0]);
  Ints totals(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    ASSIGN_OR_RETURN(const int64_t axis, CheckAxis(axes[i], x.rank()));
    const int64_t extent = std::max<int64_t>(x.shape()[axis], 1);
    totals[axis] = (totals[axis] + shifts[i % shifts.size()] % extent + extent) % extent;
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t stay = x.shape()[axis] - totals[axis];
    x = Concat(std::array{Slice(x, axis, stay, totals[axis]), Slice(x, axis, 0, stay)}, axis,
               x.dtype);
  }
  return Reshape(x, call.operands[0].shape());
}

// The index that each place of the result takes its element from: each run's own is written where
// that begins, and a running maximum carries it on.
Value RepeatedIndices(const Value& counts, const Value& ends, int64_t total) {
  Emitter& emit = *counts.emit;
  Value zeros = Filled(emit, {DType::kInt64, {total}}, 0);
  if (total == 0) return zeros;
  const Value marks = Replace(zeros, {counts.shape(), {0}}, Counting(emit, counts.count()),
                              Where(Less(0, counts), ends - counts, -1));
  return ScanAlong(Opcode::kMaximum, marks, 0);
}

bool RepeatsFlat(const OpCall& call) { return call.Find<int64_t>("axis") == nullptr; }

// The extent is the count if there is only one, and else their sum.
Measured MeasureRepeats(const OpCall& call) {
  const Shape shape =
      RepeatsFlat(call) ? Shape{call.operands[0].count()} : call.operands[0].shape();
  const Value& repeats = call.operands[1];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(std::ssize(shape)));
  RETURN_IF_ERROR(CheckIntegers("repeats", repeats));
  RETURN_IF_ERROR(InContext("repeats", CheckBroadcast(repeats.shape(), {shape[axis]})));
  const int64_t most = kMaxElements / std::max<int64_t>(shape[axis], 1);
  RETURN_IF_ERROR(
      RequireAll(repeats, {0, most, Reason::kValue, "cannot repeat ", " times"}).status());
  if (repeats.count() == 0) return Measurement{Filled(call.emit, {DType::kInt64, {}}, 0)};
  if (repeats.count() == 1) return Measurement{repeats};
  const Value ends = ScanAlong(Opcode::kAdd, Cast(repeats, DType::kInt64), 0);
  return Measurement{Slice(ends, 0, ends.count() - 1, 1), {ends}};
}

Lowered Repeat(const OpCall& call) {
  const Value x = RepeatsFlat(call) ? Flatten(call.operands[0]) : call.operands[0];
  const Value& repeats = call.operands[1];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(x.rank()));
  Shape shape = x.shape();
  if (shape[axis] == 0) return x;
  const int64_t too_often = kMaxElements / shape[axis] + 1;
  shape[axis] = repeats.count() > 1 ? call.extent : shape[axis] * std::min(call.extent, too_often);
  RETURN_IF_ERROR(CheckShape(shape));
  if (repeats.count() > 1) {
    return Take(x, RepeatedIndices(Cast(repeats, DType::kInt64), call.kept[0], call.extent), axis);
  }
  return Reshape(x.ViewedAs(x.layout.WithAxesReplaced(axis + 1, axis + 1, {call.extent})), shape);
}

// Each order is a pass over the tensor, and a step of the plan.
constexpr int64_t kHighestDifference = 1000;

Lowered Diff(const OpCall& call) {
  const Value& given = call.operands[0];
  ASSIGN_OR_RETURN(const int64_t axis, call.Axis(given.rank()));
  const int64_t order = call.Get<int64_t>("n");
  if (order < 0 || order > kHighestDifference) {
    return Error(Reason::kValue, "n must be from 0 to {}, not {}", kHighestDifference, order);
  }
  if (order == 0) return given;
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(call.operands));
  Shape one_slice = given.shape();
  one_slice[axis] = 1;
  std::vector<Value> parts;
  for (const Value& operand : {call.operands[1], given, call.operands[2]}) {
    if (!operand.given()) continue;
    ASSIGN_OR_RETURN(const Value part, InDType(operand, dtype));
    parts.push_back(part.rank() == 0 ? BroadcastTo(part, one_slice) : part);
  }
  ASSIGN_OR_RETURN(Value x, Join(call, parts, given.shape(), axis));
  for (int64_t done = 0; done < order && x.shape()[axis] > 0; ++done) {
    const int64_t count = x.shape()[axis] - 1;
    x = Apply(dtype == DType::kBool ? Opcode::kXor : Opcode::kSubtract, Slice(x, axis, 1, count),
              Slice(x, axis, 0, count));
  }
  return x;
}

}  // namespace

std::vector<Op> JoiningOps() {
  using Spec = AttributeSpec;
  const Spec first_axis = Spec::Defaulted("axis", 0);
  return {
      {"concat",
       "The tensors one after another along an axis.",
       {"arrays..."},
       {first_axis},
       ConcatOp},
      {"stack",
       "Tensors of one shape, side by side along a new axis.",
       {"arrays..."},
       {first_axis},
       Stack},
      {"unstack",
       "Each slice of x along an axis, without that axis.",
       {"x"},
       {first_axis},
       Unstack,
       Domain::kAny,
       {"out..."}},
      {"roll",
       "x shifted along axes, or as if flat; what falls off one end comes in at the other.",
       {"x"},
       {Spec::Required("shift", AttributeType::kInts),
        Spec::Optional("axis", AttributeType::kInts)},
       Roll},
      {.name = "repeat",
       .summary = "Each slice along an axis, or each element of the flattened x, as often as "
                  "repeats says.",
       .inputs = {"x", "repeats"},
       .attributes = {Spec::Optional("axis", AttributeType::kInt)},
       .lower = Repeat,
       .measure = MeasureRepeats,
       .last_operand_may_be_extent = true},
      {.name = "diff",
       .summary = "The differences of neighbours along an axis, taken n times.",
       .inputs = {"x", "prepend?", "append?"},
       .attributes = {Spec::Defaulted("axis", -1), Spec::Defaulted("n", 1)},
       .lower = Diff,
       .promotes = true},
  };
}

}  // namespace tensord
