// Selecting elements by a shape, strides and an offset, and replacing them.
#include <algorithm>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indexing.h"

namespace tensord {
namespace {

// Places among `count` elements, and a number that is added to them when the graph runs.
struct Strided {
  Layout layout;
  Value shift;
};

absl::StatusOr<Strided> StridedOf(const OpCall& call, int64_t count) {
  Strided places{{call.Get<Ints>("shape"), call.Get<Ints>("strides"), call.Get<int64_t>("offset")}};
  auto& [shape, strides, offset] = places.layout;
  RETURN_IF_ERROR(CheckShape(shape));
  if (shape.size() != strides.size()) {
    return Error(Reason::kValue, "shape {} and strides {} differ in length", ToString(shape),
                 ToString(strides));
  }
  if (ElementCount(shape) == 0) return Strided{Layout::RowMajor(shape)};
  absl::int128 first = offset;
  absl::int128 last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
    (strides[axis] < 0 ? first : last) += absl::int128(strides[axis]) * (shape[axis] - 1);
  }
  if (first < 0 || last >= count) {
    return Error(Reason::kIndex, "shape {} with strides {} from offset {} does not lie within {}",
                 ToString(shape), ToString(strides), offset, Counted(count, "element"));
  }
  if (!call.operands.back().given()) return places;
  ASSIGN_OR_RETURN(const Value shift, Strong(call.operands.back()));
  RETURN_IF_ERROR(CheckIntegers("the shift", shift));
  RETURN_IF_ERROR(InContext("shift", CheckBroadcast(shift.shape(), {})));
  const int64_t most = count - 1 - static_cast<int64_t>(last);
  ASSIGN_OR_RETURN(const bool settled,
                   RequireAll(shift, {0, most, Reason::kIndex, "the shift ",
                                      fmt::format(" is not from 0 to {}", most)}));
  places.shift = Cast(shift, DType::kInt64);
  if (!settled) places.shift = Clamp(places.shift, 0, most);
  return places;
}

Lowered AsStrided(const OpCall& call) {
  const Value x = Flatten(call.operands[0]);
  ASSIGN_OR_RETURN(Strided places, StridedOf(call, x.count()));
  const int64_t step = x.layout.strides[0];
  for (int64_t& stride : places.layout.strides) stride *= step;
  places.layout.offset = x.layout.offset + places.layout.offset * step;
  const Value view = x.ViewedAs(std::move(places.layout));
  if (!places.shift.given()) return view;
  return Gather(view, step == 1 ? places.shift : places.shift * step);
}

// Whether each stride steps over all that the smaller ones reach, as those of any slice do.
bool IsNested(const Layout& layout) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1)
      axes.emplace_back(std::abs(layout.strides[axis]), layout.shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return false;
    reach += stride * (extent - 1);
  }
  return true;
}

Lowered UpdateStrided(const OpCall& call) {
  ASSIGN_OR_RETURN(const Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(const Strided places, StridedOf(call, x.count()));
  if (ElementCount(places.layout.shape) > 0 && !IsNested(places.layout)) {
    return Error(Reason::kValue, "the places of shape {} with strides {} may overlap",
                 ToString(places.layout.shape), ToString(places.layout.strides));
  }
  return Update(call, x, places.layout, places.shift);
}

}  // namespace

std::vector<Op> StridedOps() {
  using Spec = AttributeSpec;
  constexpr AttributeType kInts = AttributeType::kInts;
  const std::vector strided = {Spec::Required("shape", kInts), Spec::Required("strides", kInts),
                               Spec::Defaulted("offset", 0)};
  return {
      {"as_strided",
       "The elements of the flattened x at offset + shift + sum(index * strides). A loop that "
       "varies only the shift is planned once.",
       {"x", "shift?"},
       strided,
       AsStrided},
      Updating({"update_strided",
                "x with values in place of what as_strided selects, which may not overlap.",
                {"x", "values", "shift?"},
                strided,
                UpdateStrided}),
  };
}

}  // namespace tensord
