// Ops that show the elements of one tensor in another arrangement. Most are views.
#include <algorithm>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

// Tensors never change, so sharing the elements is as good as a copy.
Lowered Identity(const OpCall& call) { return call.operands[0]; }

Lowered Untraced(const OpCall& /*call*/) {
  return Error(Reason::kModelNotFound, "only a request's own graph can call a model");
}

Lowered CopyOp(const OpCall& call) { return call.emit.Copy(call.operands[0]); }

Lowered ReshapeOp(const OpCall& call) {
  const Value& x = call.operands[0];
  const Ints& asked = call.Get<Ints>("shape");
  if (std::count(asked.begin(), asked.end(), -1) > 1 ||
      std::any_of(asked.begin(), asked.end(), [](int64_t extent) { return extent < -1; })) {
    return Error(Reason::kShape, "shape {} may have one -1 and no other negative extent",
                 ToString(asked));
  }
  Shape shape = asked;
  const auto inferred = std::find(shape.begin(), shape.end(), -1);
  if (inferred != shape.end()) *inferred = 1;
  RETURN_IF_ERROR(CheckShape(shape));

  const int64_t have = ElementCount(x.shape());
  const int64_t given = ElementCount(shape);
  if (inferred == shape.end()) {
    if (given != have) {
      return Error(Reason::kShape, "cannot make shape {} ({} elements) from {} ({} elements)",
                   ToString(asked), given, ToString(x.shape()), have);
    }
  } else if (given == 0) {
    return Error(Reason::kShape, "the -1 in shape {} is ambiguous beside a 0", ToString(asked));
  } else if (have % given != 0) {
    return Error(Reason::kShape,
                 "cannot make shape {} (a multiple of {} elements) from {} ({} elements)",
                 ToString(asked), given, ToString(x.shape()), have);
  } else {
    *inferred = have / given;
  }
  const bool* copy = call.Find<bool>("copy");
  if (copy == nullptr) return Reshape(x, shape);
  if (!*copy && !x.layout.Reshaped(shape)) {
    return Error(Reason::kValue, "copy is false, but no view of this tensor has shape {}",
                 ToString(shape));
  }
  return Reshape(*copy ? call.emit.Copy(x) : x, shape);
}

Lowered Squeeze(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Axes listed, call.AxesOf(x.rank()));
  Ints kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (listed[axis] && extent != 1 && call.Find<Ints>("axis") != nullptr) {
      return Error(Reason::kShape, "axis {} of shape {} has extent {}, not 1", axis,
                   ToString(x.shape()), extent);
    }
    if (!listed[axis] || extent != 1) kept.push_back(axis);
  }
  return x.ViewedAs(x.layout.Permuted(kept));
}

Lowered ExpandDims(const OpCall& call) {
  const Value& x = call.operands[0];
  Shape shape(x.rank() + call.Get<Ints>("axis").size(), 1);
  RETURN_IF_ERROR(CheckShape(shape));
  const absl::StatusOr<Axes> added = call.AxesOf(std::ssize(shape));
  if (!added.ok()) return InContext("in the result", added.status());
  auto extent = x.shape().begin();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!(*added)[axis]) shape[axis] = *extent++;
  }
  return Reshape(x, shape);
}

Lowered Broadcast(const OpCall& call) {
  const auto& shape = call.Get<Ints>("shape");
  RETURN_IF_ERROR(CheckShape(shape));
  RETURN_IF_ERROR(CheckBroadcast(call.operands[0].shape(), shape));
  return BroadcastTo(call.operands[0], shape);
}

Lowered BroadcastArrays(const OpCall& call) {
  ASSIGN_OR_RETURN(const Shape shape, CommonShape(call.operands));
  Values results;
  for (const Value& x : call.operands) results.push_back(BroadcastTo(x, shape));
  return results;
}

Lowered Flip(const OpCall& call) {
  Value x = call.operands[0];
  ASSIGN_OR_RETURN(const Axes axes, call.AxesOf(x.rank()));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (axes[axis]) x.layout = x.layout.Sliced(axis, extent - 1, extent, -1);
  }
  return x;
}

Lowered PermuteDims(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Ints axes, CheckAxes(call.Get<Ints>("axes"), x.rank()));
  if (std::ssize(axes) != x.rank()) {
    return Error(Reason::kValue, "axes {} must list each axis of shape {}", ToString(axes),
                 ToString(x.shape()));
  }
  return x.ViewedAs(x.layout.Permuted(axes));
}

Lowered MoveAxes(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Ints from, CheckAxes(call.Get<Ints>("source"), x.rank()));
  ASSIGN_OR_RETURN(const Ints to, CheckAxes(call.Get<Ints>("destination"), x.rank()));
  if (from.size() != to.size()) {
    return Error(Reason::kValue, "source {} and destination {} differ in length", ToString(from),
                 ToString(to));
  }
  Ints axes(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) axes[to[i]] = from[i];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(axes, -1) = axis;
  }
  return x.ViewedAs(x.layout.Permuted(axes));
}

Lowered MatrixTranspose(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckRankAtLeast(x, 2));
  return MoveAxis(x, x.rank() - 1, x.rank() - 2);
}

// Each axis becomes two, of which the outer repeats; the reshape then joins them.
Lowered Tile(const OpCall& call) {
  const Value& x = call.operands[0];
  Ints repetitions = call.Get<Ints>("repetitions");
  RETURN_IF_ERROR(InContext("repetitions", CheckShape(repetitions)));
  const size_t rank = std::max(repetitions.size(), x.shape().size());
  repetitions.insert(repetitions.begin(), rank - repetitions.size(), 1);
  Shape padded = x.shape();
  padded.insert(padded.begin(), rank - padded.size(), 1);
  const Layout source = x.layout.BroadcastTo(padded);

  Layout repeated{.offset = source.offset};
  Shape shape(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (__builtin_mul_overflow(repetitions[axis], padded[axis], &shape[axis])) {
      return Error(Reason::kShape, "shape {} repeated by {} is too large", ToString(x.shape()),
                   ToString(repetitions));
    }
    repeated.shape.insert(repeated.shape.end(), {repetitions[axis], padded[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, source.strides[axis]});
  }
  RETURN_IF_ERROR(CheckShape(shape));
  if (ElementCount(shape) == 0) repeated = {{0}, {0}};  // Its other extents may be past any limit.
  return Reshape(x.ViewedAs(std::move(repeated)), shape);
}

}  // namespace

std::vector<Op> ManipulationOps() {
  const auto ints = [](std::string_view name) {
    return AttributeSpec::Required(name, AttributeType::kInts);
  };
  const auto axes = AttributeSpec::Optional("axis", AttributeType::kInts);
  return {
      {"identity", "A tensor with the same bits as x.", {"x"}, {}, Identity},
      {"copy", "x in row-major order, in memory of its own.", {"x"}, {}, CopyOp},
      {"reshape",
       "The elements of x in another shape. One extent may be -1, for whatever is left.",
       {"x"},
       {ints("shape"), AttributeSpec::Optional("copy", AttributeType::kBool)},
       ReshapeOp},
      {"squeeze",
       "x without the given axes of extent 1; by default, without all of them.",
       {"x"},
       {axes},
       Squeeze},
      {"expand_dims",
       "x with new axes of extent 1, at these places of the result.",
       {"x"},
       {ints("axis")},
       ExpandDims},
      {"broadcast_to", "x repeated to fill a shape.", {"x"}, {ints("shape")}, Broadcast},
      {"broadcast_arrays",
       "Each tensor repeated to fill the shape of all.",
       {"arrays..."},
       {},
       BroadcastArrays,
       Domain::kAny,
       {"out..."}},
      {"flip", "x reversed along the given axes; by default, along all.", {"x"}, {axes}, Flip},
      {"permute_dims", "x with its axes in the given order.", {"x"}, {ints("axes")}, PermuteDims},
      {"moveaxis",
       "x with some axes in new places, and the others in their order.",
       {"x"},
       {ints("source"), ints("destination")},
       MoveAxes},
      {"matrix_transpose", "x with its last two axes exchanged.", {"x"}, {}, MatrixTranspose},
      {"tile",
       "x repeated along each axis, the last repetition count going with the last axis.",
       {"x"},
       {ints("repetitions")},
       Tile},
      // The server brings the operand over, as it does a tensor that came with the request.
      {.name = "to_device",
       .summary = "x on another device: the one named, else the call's.",
       .inputs = {"x"},
       .attributes = {AttributeSpec::Optional("device", AttributeType::kString)},
       .lower = Identity,
       .crosses_devices = true},
      {.name = "call",
       .summary = "The outputs of a stored graph. model is NAME, or NAME/VERSION.",
       .inputs = {"inputs...?"},
       .attributes = {AttributeSpec::Required("model", AttributeType::kString)},
       .lower = Untraced,
       .outputs = {"outputs..."},
       .calls_a_model = true},
  };
}

}  // namespace tensord
