// Ops that rearrange elements and compute nothing.
#include <algorithm>

#include "kernels/core/errors.h"
#include "kernels/ops/op.h"

namespace tensord {
namespace {

// Tensors never change, so sharing the elements is as good as a copy.
absl::StatusOr<Value> Identity(const OpCall& call) { return call.operands[0]; }

absl::StatusOr<Value> Reshape(const OpCall& call) {
  const Value& x = call.operands[0];
  const Ints& asked = *call.Find<Ints>("shape");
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
  return call.emit.Reshape(x, std::move(shape));
}

// Which of `rank` axes are listed in `axes`, where negative ones count from the end.
absl::StatusOr<std::vector<bool>> SelectAxes(const Ints& axes, int64_t rank) {
  std::vector<bool> selected(rank);
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      return Error(Reason::kIndex, "axis {} is out of range for a tensor of rank {}", axis, rank);
    }
    const int64_t index = axis < 0 ? axis + rank : axis;
    if (selected[index]) {
      return Error(Reason::kValue, "axis {} is repeated in {}", index, ToString(axes));
    }
    selected[index] = true;
  }
  return selected;
}

absl::StatusOr<Value> Squeeze(const OpCall& call) {
  const Value& x = call.operands[0];
  const Ints* axes = call.Find<Ints>("axis");
  ASSIGN_OR_RETURN(const std::vector<bool> listed,
                   SelectAxes(axes != nullptr ? *axes : Ints(), std::ssize(x.shape())));
  Layout kept;
  for (size_t axis = 0; axis < x.shape().size(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (listed[axis] && extent != 1) {
      return Error(Reason::kShape, "axis {} of shape {} has extent {}, not 1", axis,
                   ToString(x.shape()), extent);
    }
    if (axes != nullptr ? listed[axis] : extent == 1) continue;
    kept.shape.push_back(extent);
    kept.strides.push_back(x.layout.strides[axis]);
  }
  return x.ViewedAs(std::move(kept));
}

// Each axis becomes two, of which the outer repeats; the reshape then joins them.
absl::StatusOr<Value> Tile(const OpCall& call) {
  const Value& x = call.operands[0];
  Ints repetitions = *call.Find<Ints>("repetitions");
  RETURN_IF_ERROR(InContext("repetitions", CheckShape(repetitions)));
  const size_t rank = std::max(repetitions.size(), x.shape().size());
  repetitions.insert(repetitions.begin(), rank - repetitions.size(), 1);
  Shape padded = x.shape();
  padded.insert(padded.begin(), rank - padded.size(), 1);
  const Layout source = x.layout.BroadcastTo(padded);

  Layout repeated;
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
  return call.emit.Reshape(x.ViewedAs(std::move(repeated)), std::move(shape));
}

}  // namespace

std::vector<Op> ManipulationOps() {
  constexpr AttributeType kInts = AttributeType::kInts;
  return {
      {"identity", "A tensor with the same bits as x.", {"x"}, {}, Identity},
      {"reshape",
       "The elements of x in another shape. One extent may be -1, for whatever is left.",
       {"x"},
       {{"shape", kInts, true}},
       Reshape},
      {"squeeze",
       "x without the given axes of extent 1; by default, without all of them.",
       {"x"},
       {{"axis", kInts, false}},
       Squeeze},
      {"tile",
       "x repeated along each axis, the last repetition count going with the last axis.",
       {"x"},
       {{"repetitions", kInts, true}},
       Tile},
      // The server brings the operand over, as it does a tensor that came with the request.
      {.name = "to_device",
       .summary = "x on another device: the one named, else the call's.",
       .inputs = {"x"},
       .attributes = {{"device", AttributeType::kString, false}},
       .lower = Identity,
       .crosses_devices = true},
  };
}

}  // namespace tensord
