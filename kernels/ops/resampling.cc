// Ops that give a tensor other extents by reading it at other places: pad and resize.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/windows.h"

namespace tensord {
namespace {

using enum Opcode;

// The enumerator that a string attribute names. `words` are in the enumerators' order.
template <class Enum>
absl::StatusOr<Enum> Chosen(const OpCall& call, std::string_view name,
                            std::initializer_list<std::string_view> words) {
  const auto& word = call.Get<std::string>(name);
  const auto* found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Enum>(found - words.begin());
  return Error(Reason::kValue, "{} must be one of {}, not {}", name,
               fmt::join(std::span(words), ", "), Quote(word));
}

enum class Border : uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

// The indices within an axis that stand for `places` beyond its ends.
Value Folded(Border border, const Value& places, int64_t extent) {
  if (border == Border::kEdge || extent == 1) return Clamp(places, 0, extent - 1);
  if (border == Border::kWrap) return Apply(kRemainder, places, extent);
  const int64_t repeats_the_edge = border == Border::kSymmetric ? 1 : 0;
  const int64_t period = 2 * (extent - 1 + repeats_the_edge);
  const Value phase = Apply(kRemainder, places, period);
  return Minimum(phase, period - repeats_the_edge - phase);
}

absl::StatusOr<Value> FillOf(const OpCall& call, DType dtype) {
  const Value& value = call.operands[1];
  if (!value.given()) return Filled(call.emit, {dtype, {}}, 0);
  if (value.count() != 1) {
    return Error(Reason::kShape, "constant_values must be one number, not of shape {}",
                 ToString(value.shape()));
  }
  if (IsComplex(value.dtype) && !IsComplex(dtype)) {
    return Error(Reason::kDType, "cannot pad a {} tensor with a complex number", NameOf(dtype));
  }
  ASSIGN_OR_RETURN(const Value fill, InDType(value, dtype));
  return Reshape(fill, {});
}

Lowered Pad(const OpCall& call) {
  ASSIGN_OR_RETURN(Value x, Strong(call.operands[0]));
  ASSIGN_OR_RETURN(
      const Border border,
      Chosen<Border>(call, "mode", {"constant", "edge", "reflect", "symmetric", "wrap"}));
  const auto& widths = call.Get<Ints>("pad_width");
  RETURN_IF_ERROR(CheckSizes("pad_width", widths, 0));
  const int64_t given = std::ssize(widths);
  if (given != 1 && given != 2 && given != 2 * x.rank()) {
    return Error(Reason::kValue,
                 "pad_width {} must have one entry, two, or two for each axis of shape {}",
                 ToString(widths), ToString(x.shape()));
  }
  std::vector<Margins> margins;
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    margins.push_back({widths[2 * axis % given], widths[(2 * axis + 1) % given]});
    shape[axis] += margins[axis].before + margins[axis].after;
  }
  RETURN_IF_ERROR(CheckShape(shape));
  if (border == Border::kConstant) {
    ASSIGN_OR_RETURN(const Value fill, FillOf(call, x.dtype));
    return Padded(x, margins, fill);
  }
  if (call.operands[1].given()) {
    return Error(Reason::kValue, "only the mode \"constant\" takes constant_values");
  }
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t extent = x.shape()[axis];
    if (shape[axis] == extent) continue;
    if (extent == 0) {
      return Error(Reason::kShape, "only the mode \"constant\" can extend axis {} of shape {}",
                   axis, ToString(call.operands[0].shape()));
    }
    const auto beyond = [&](int64_t start, int64_t count) {
      const Value places = call.emit.Positions({{count}, {1}, start}, DType::kInt64);
      return Take(x, Folded(border, places, extent), axis);
    };
    const auto [before, after] = margins[axis];
    x = Concat(std::array{beyond(-before, before), x, beyond(extent, after)}, axis, x.dtype);
  }
  return x;
}

enum class Filter : uint8_t { kNearest, kLinear, kCubic };
enum class Coordinates : uint8_t { kHalfPixel, kAlignCorners, kAsymmetric };
enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };

// Resizes one axis at a time. The places and weights of an axis are small maps in double precision.
struct Resizer {
  Filter filter;
  Coordinates coordinates;
  Rounding rounding;
  double cubic_coefficient;
  bool antialias;
  bool exclude_outside;

  // One axis, with `size` samples in place of `extent`.
  struct Axis {
    int64_t axis;
    int64_t extent;
    int64_t size;
    // If given, it stands for size / extent.
    Value scale;
    // If given, it is added to each sample's place.
    Value shift;
  };

  // Where each sample lies among the elements. Dividing last keeps whole numbers and ties exact.
  Value Centres(Emitter& emit, const Axis& along) const {
    const Value index = InDouble(Counting(emit, along.size));
    if (coordinates == Coordinates::kAlignCorners) {
      return index * (along.extent - 1) / std::max<int64_t>(along.size - 1, 1);
    }
    const double half = coordinates == Coordinates::kHalfPixel ? 0.5 : 0;
    const Value from = index + half;
    if (!along.scale.given()) return from * along.extent / along.size - half;
    // A scale such as 0.2 has been rounded, which must not move a sample to the next element.
    const bool snaps = filter == Filter::kNearest && along.extent <= 1 << 22;
    const Value quotient = from / along.scale;
    return (snaps ? InDouble(Cast(quotient, DType::kFloat32)) : quotient) - half;
  }

  // With a scale, a place within a millionth of a tie is one, as in ONNX Runtime.
  Value Rounded(const Value& place, const Axis& along) const {
    const double half = along.scale.given() ? 0.5 + 1e-6 : 0.5;
    if (rounding == Rounding::kHalfDown) return Apply(kCeil, place - half);
    if (rounding == Rounding::kHalfUp) return Apply(kFloor, place + half);
    return Apply(rounding == Rounding::kFloor ? kFloor : kCeil, place);
  }

  // The cubic is Keys's, in factors, so that it is exactly 0 at the distances 1 and 2.
  Value Weights(const Value& distance) const {
    if (filter == Filter::kLinear) return Maximum(1 - distance, 0);
    const double a = cubic_coefficient;
    const Value past_one = distance - 1;
    const Value to_two = Maximum(2 - distance, 0);
    const Value near = ((a + 2) * distance - 1) * distance - 1;
    const Value far = a * to_two * to_two;
    return past_one * Where(Less(distance, 1), near, far);
  }

  absl::StatusOr<Value> Resized(const Value& x, const Axis& along) const {
    Emitter& emit = *x.emit;
    const auto elements_at = [&](const Value& places) {
      return Take(x, Clamp(Cast(places, DType::kInt64), 0, along.extent - 1), along.axis);
    };
    const Value unshifted = Centres(emit, along);
    const Value centres = along.shift.given() ? unshifted + along.shift : unshifted;
    if (filter == Filter::kNearest) return elements_at(Rounded(centres, along));

    // Against aliasing, the filter is stretched over all the elements that a sample stands for.
    const double ratio = static_cast<double>(along.extent) / static_cast<double>(along.size);
    const double most = antialias ? std::max(ratio, 1.0) : 1;
    const Value stretch = along.scale.given() ? Minimum(Maximum(1 / along.scale, 1), most)
                                              : Filled(emit, {DType::kFloat64, {}}, most);
    const double radius = filter == Filter::kLinear ? 1 : 2;
    const auto taps = static_cast<int64_t>(std::ceil(2 * radius * most));
    const Shape shape = x.layout.Sliced(along.axis, 0, along.size).shape;
    if (ElementCount(shape) > kMaxElements / taps) {
      return Error(Reason::kShape, "it takes more than 2^58 multiplications");
    }
    const Value first = Apply(kFloor, centres - radius * stretch) + 1;
    const Value places = first + InDouble(IndicesAlong(emit, {taps, along.size}, 0));
    Value weights = Weights(Apply(kAbs, places - centres) / stretch);
    if (exclude_outside) {
      const Value is_before = Less(places, 0);
      weights = Where(is_before | LessEqual(along.extent, places), 0, weights);
    }
    if (exclude_outside || most > 1) weights = weights / ReduceOver(kAdd, weights, {true, false});

    Shape columns(x.rank() - along.axis + 1, 1);
    std::ranges::copy(places.shape(), columns.begin());
    weights = Reshape(Cast(weights, PartOf(x.dtype)), columns);
    const Value elements = elements_at(places);
    // An infinity or a NaN reaches only the samples that give it weight.
    const Value is_unused = Equal(weights, 0);
    const Value terms = PartByPart(
        elements, [&](const Value& part) { return Where(is_unused, 0, part * weights); });
    Axes axes(terms.rank());
    axes[along.axis] = true;
    return Reshape(ReduceOver(kAdd, terms, axes), shape);
  }
};

absl::StatusOr<Resizer> ResizerOf(const OpCall& call) {
  ASSIGN_OR_RETURN(const Filter filter,
                   Chosen<Filter>(call, "mode", {"nearest", "linear", "cubic"}));
  ASSIGN_OR_RETURN(
      const Coordinates coordinates,
      Chosen<Coordinates>(call, "coordinates", {"half_pixel", "align_corners", "asymmetric"}));
  ASSIGN_OR_RETURN(const Rounding rounding,
                   Chosen<Rounding>(call, "rounding", {"half_down", "half_up", "floor", "ceil"}));
  const bool antialias = call.Get<bool>("antialias");
  if (antialias && filter == Filter::kNearest) {
    return Error(Reason::kValue, "antialias needs the mode \"linear\" or \"cubic\"");
  }
  return Resizer{filter,    coordinates,
                 rounding,  call.Get<double>("cubic_coefficient"),
                 antialias, call.Get<bool>("exclude_outside")};
}

// Those that change, in the order that is quickest. Axes that shrink go first, so that no step is
// larger than both ends. The last axis is the slowest to read, and is done where the tensor is
// least.
absl::StatusOr<std::vector<Resizer::Axis>> AxesToResize(const OpCall& call) {
  const Value& x = call.operands[0];
  const auto& sizes = call.Get<Ints>("size");
  RETURN_IF_ERROR(CheckSizes("size", sizes, 0));
  Ints last(sizes.size());
  std::iota(last.begin(), last.end(), -std::ssize(sizes));
  const Ints* listed = call.Find<Ints>("axes");
  ASSIGN_OR_RETURN(const Ints axes, CheckAxes(listed != nullptr ? *listed : last, x.rank()));
  if (axes.size() != sizes.size()) {
    return Error(Reason::kValue, "size {} and axes {} differ in length", ToString(sizes),
                 ToString(axes));
  }
  for (const size_t operand : {1, 2}) {
    const Value& list = call.operands[operand];
    if (list.given() && (list.shape() != Shape{std::ssize(sizes)} || IsComplex(list.dtype))) {
      return Error(Reason::kShape, "{} must be real and of shape [{}], not {} of shape {}",
                   call.op.inputs[operand].name, sizes.size(), NameOf(list.dtype),
                   ToString(list.shape()));
    }
  }
  std::vector<Resizer::Axis> changing;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t extent = x.shape()[axes[i]];
    if (extent == 0 && sizes[i] > 0) {
      return Error(Reason::kShape, "axis {} of shape {} has no elements to make {} from", axes[i],
                   ToString(x.shape()), sizes[i]);
    }
    const auto entry_of = [i](const Value& list) {
      return list.given() ? InDouble(Slice(list, 0, i, 1)) : Value();
    };
    const Resizer::Axis along{axes[i], extent, sizes[i], entry_of(call.operands[1]),
                              entry_of(call.operands[2])};
    if (extent != along.size || along.scale.given() || along.shift.given())
      changing.push_back(along);
  }
  std::ranges::sort(changing, {}, [](const Resizer::Axis& along) {
    return along.size < along.extent ? std::pair(0, along.axis) : std::pair(1, -along.axis);
  });
  return changing;
}

Lowered Resize(const OpCall& call) {
  Value x = call.operands[0];
  const DType dtype = x.dtype;
  ASSIGN_OR_RETURN(const Resizer resizer, ResizerOf(call));
  ASSIGN_OR_RETURN(const std::vector<Resizer::Axis> axes, AxesToResize(call));
  Shape shape = x.shape();
  for (const Resizer::Axis& along : axes) shape[along.axis] = along.size;
  RETURN_IF_ERROR(CheckShape(shape));
  if (ElementCount(shape) == 0) return Filled(call.emit, {dtype, shape}, 0);
  if (resizer.filter != Filter::kNearest && !axes.empty()) {
    x = Cast(x, Promote(dtype, DType::kFloat32));
  }
  for (const Resizer::Axis& along : axes) {
    ASSIGN_OR_RETURN(x, resizer.Resized(x, along));
  }
  return Cast(x.dtype == dtype || IsInexact(dtype) ? x : Apply(kRound, x), dtype);
}

}  // namespace

std::vector<Op> ResamplingOps() {
  using Spec = AttributeSpec;
  const auto word = [](std::string_view name, std::string fallback) {
    return Spec::Defaulted(name, std::move(fallback));
  };
  return {
      {.name = "pad",
       .summary = "x with more elements before and after each axis. The mode is constant, edge, "
                  "reflect, symmetric or wrap.",
       .inputs = {"x", "constant_values?"},
       .attributes = {Spec::Required("pad_width", AttributeType::kInts), word("mode", "constant")},
       .lower = Pad,
       .promotes = true},
      {"resize",
       "x sampled at size places along axes, by default the last ones. The mode is nearest, linear "
       "or cubic.",
       {"x", "scales?", "shifts?"},
       {Spec::Required("size", AttributeType::kInts), Spec::Optional("axes", AttributeType::kInts),
        word("mode", "nearest"), word("coordinates", "half_pixel"), word("rounding", "half_down"),
        Spec::Defaulted("cubic_coefficient", -0.75), Spec::Defaulted("antialias", false),
        Spec::Defaulted("exclude_outside", false)},
       Resize},
  };
}

}  // namespace tensord
