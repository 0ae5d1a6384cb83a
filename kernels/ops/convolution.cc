// Convolution and its transpose.
#include <algorithm>
#include <array>
#include <numeric>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/windows.h"

namespace tensord {
namespace {

// With the groups set apart, images are [batch, groups, channels, extents], kernels are [groups,
// filters, channels, window], and results are [batch, groups, filters, extents].
constexpr int64_t kFirstExtent = kLeadingAxes + 1;

// `shape`, with `leading` in place of its first `count` extents.
Shape WithLeading(Shape leading, const Shape& shape, int64_t count) {
  leading.insert(leading.end(), shape.begin() + count, shape.end());
  return leading;
}

Value Permuted(const Value& x, const Ints& axes) { return x.ViewedAs(x.layout.Permuted(axes)); }

// What the two ops have in common.
struct Convolution {
  const Value& x;
  const Value& weight;
  const Value& bias;
  std::vector<Slide> slides;
  int64_t groups;
  // Of all groups together.
  int64_t filters;
  DType dtype;

  static absl::StatusOr<Convolution> Of(const OpCall& call, bool transposed) {
    const Value& x = call.operands[0];
    const Value& weight = call.operands[1];
    const Value& bias = call.operands[2];
    ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(call.operands));
    const int64_t groups = call.Get<int64_t>("groups");
    if (groups < 1) return Error(Reason::kValue, "groups must be 1 or more, not {}", groups);
    const Shape& shape = weight.shape();
    const auto of_all_groups = [&] { return absl::int128(shape[1]) * groups; };
    if (x.rank() < kLeadingAxes || weight.rank() != x.rank() || shape[0] % groups != 0 ||
        x.shape()[1] != (transposed ? shape[0] : of_all_groups()) ||
        of_all_groups() > kMaxElements) {
      return Error(Reason::kShape,
                   "x of shape {} and weight of shape {} are not [batch, channels, extents] and "
                   "[{} / groups, window] for {}",
                   ToString(x.shape()), ToString(shape),
                   transposed ? "channels, filters" : "filters, channels",
                   Counted(groups, "group"));
    }
    const int64_t filters = transposed ? shape[1] * groups : shape[0];
    if (bias.given() && bias.shape() != Shape{filters}) {
      return Error(Reason::kShape, "bias must have the shape [{}], not {}", filters,
                   ToString(bias.shape()));
    }
    ASSIGN_OR_RETURN(std::vector<Slide> slides,
                     SlidesOf(call, x, WithLeading({}, shape, kLeadingAxes)));
    return Convolution{x, weight, bias, std::move(slides), groups, filters, dtype};
  }

  // Integers wrap, so the low bits of a wider sum are right. For bools it must not come round to 0.
  DType sum_dtype() const {
    if (IsInexact(dtype) || SizeOf(dtype) >= 4) return Widened(dtype);
    return dtype == DType::kBool && weight.count() >= INT32_MAX ? DType::kInt64 : DType::kInt32;
  }

  Value ForSums(const Value& operand) const { return Cast(Cast(operand, dtype), sum_dtype()); }

  Value InGroups(const Value& operand, int64_t axis) const {
    Shape shape = operand.shape();
    shape[axis] /= groups;
    shape.insert(shape.begin() + axis, groups);
    return Reshape(ForSums(operand), shape);
  }

  // The result, of that shape. `sums` is called only if there is something to add up.
  Lowered Finish(Shape shape, absl::FunctionRef<absl::StatusOr<Value>(const Shape&)> sums) const {
    shape[1] = filters;
    RETURN_IF_ERROR(CheckShape(shape));
    Value result = Filled(*x.emit, {sum_dtype(), shape}, 0);
    if (result.count() > 0 && x.count() > 0) {
      ASSIGN_OR_RETURN(result, sums(WithLeading({shape[0], groups, filters / groups}, shape, 2)));
      result = Reshape(result, shape);
    }
    Shape column(x.rank() - 1, 1);
    column[0] = filters;
    return Cast(bias.given() ? result + Reshape(ForSums(bias), column) : result, dtype);
  }
};

absl::StatusOr<Shape> ShapeOfSums(const Value& images, const Value& kernels,
                                  std::span<const Slide> slides) {
  Shape shape = {images.shape()[0], kernels.shape()[0], kernels.shape()[1]};
  for (const Slide& slide : slides) shape.push_back(slide.count);
  const int64_t terms = kernels.count() / (shape[1] * shape[2]);
  if (ElementCount(shape) <= kMaxElements / terms) return shape;
  return Error(Reason::kShape, "it takes more than 2^58 multiplications");
}

// The padding before a window may be negative here.
absl::StatusOr<Value> Convolved(Value images, Value kernels, std::vector<Slide> slides) {
  ASSIGN_OR_RETURN(const Shape shape, ShapeOfSums(images, kernels, slides));
  for (; slides.size() < 3; slides.emplace_back()) {
    for (Value* x : {&images, &kernels}) {
      x->layout = x->layout.WithAxesReplaced(x->rank(), x->rank(), {1});
    }
  }
  // Devices work along the last axis, so those with a single window go first.
  Ints axes = {0, 1, 2, 3, 4, 5};
  std::stable_partition(axes.begin() + kFirstExtent, axes.end(),
                        [&](int64_t axis) { return slides[axis - kFirstExtent].count == 1; });
  Convolve convolve{images.dtype};
  for (size_t i = 0; i < slides.size(); ++i) {
    const Slide& slide = slides[axes[kFirstExtent + i] - kFirstExtent];
    convolve.extents[i] = slide.count;
    convolve.strides[i] = slide.stride;
    convolve.dilations[i] = slide.dilation;
    convolve.padding[i] = slide.padding.before;
  }
  return images.emit->Run(convolve, {images.dtype, shape},
                          std::array{Permuted(images, axes), RowMajor(Permuted(kernels, axes))});
}

// As when two signals of about one length are correlated. Convolve shares out its results, which
// are then too few, whereas a reduction shares out each sum.
bool HasFewLongWindows(const Value& kernels, std::span<const Slide> slides) {
  const auto pads_little = [](const Slide& slide) {
    return std::max(slide.padding.before, slide.padding.after) < slide.window;
  };
  return kernels.shape()[1] == 1 && std::ranges::all_of(slides, pads_little) &&
         slides.back().count < 256 && slides.back().window >= 32 + 2 * slides.back().count;
}

absl::StatusOr<Value> SumsOfProducts(const Value& images, const Value& kernels,
                                     std::span<const Slide> slides) {
  RETURN_IF_ERROR(ShapeOfSums(images, kernels, slides).status());
  std::vector<Margins> margins;
  for (const Slide& slide : slides) margins.push_back(slide.padding);
  ASSIGN_OR_RETURN(Value windows, Padded(images, margins, Filled(*images.emit, {images.dtype}, 0)));
  const int64_t count = std::ssize(slides);
  for (int64_t i = 0; i < count; ++i) {
    windows.layout = Unfolded(windows.layout, kFirstExtent + i, slides[i]);
  }
  // To [batch, groups, extents, channels, window].
  windows = MoveAxis(windows, 2, 2 + count);
  Axes axes(windows.rank());
  std::fill(axes.begin() + 2 + count, axes.end(), true);
  const Value weights = kernels.ViewedAs(kernels.layout.WithAxesReplaced(1, 2, Shape(count, 1)));
  return ReduceOver(Opcode::kAdd, windows * weights, axes);
}

// In a transposed convolution, the element i of an axis and the tap t meet at the place i * stride
// + t * dilation. Taps that are a period apart therefore reach the same places, which are a stride
// apart, and such a phase of the kernel is an ordinary convolution. Phases with equally many taps
// are computed together, as further filters.
struct Phases {
  // Picks the taps from the kernel: a window for each phase, which runs backwards.
  Slide taps;
  int64_t first_tap;
  // Over the image.
  Slide slide;
  // Where the results go: a window for each place of `slide`, with an element for each phase.
  Slide places;
  int64_t first_place;
};

int64_t PeriodOf(const Slide& slide) {
  return slide.stride / std::gcd(slide.stride, slide.dilation);
}

// How far some phases reach beyond each end of the result, when others are still within it.
int64_t OverhangOf(const Slide& slide) {
  return (std::min(PeriodOf(slide), slide.window) - 1) * slide.dilation;
}

// At most two. `whole.count` is the result's extent, and places count from the overhang before it.
std::vector<Phases> PhasesOf(const Slide& whole, int64_t extent) {
  const int64_t period = PeriodOf(whole);
  const int64_t dilation = whole.dilation / (whole.stride / period);
  const int64_t longer = whole.window % period;
  std::vector<Phases> all;
  for (const auto& [first, count, taps] :
       {std::array<int64_t, 3>{0, longer, whole.window / period + 1},
        std::array<int64_t, 3>{longer, period - longer, whole.window / period}}) {
    if (count == 0 || taps == 0) continue;
    const int64_t all_steps = extent + (taps - 1) * dilation;
    const auto steps_below = [&](int64_t place) {
      return std::min(DivideRoundingUp(std::max<int64_t>(place, 0), whole.stride), all_steps);
    };
    const int64_t cut = whole.padding.before - first * whole.dilation;
    const int64_t begin = steps_below(cut - (count - 1) * whole.dilation);
    const int64_t steps = steps_below(cut + whole.count) - begin;
    if (steps == 0) continue;
    all.push_back({.taps = {taps, 1, -period, {}, count},
                   .first_tap = first + (taps - 1) * period,
                   .slide = {taps, 1, dilation, {(taps - 1) * dilation - begin}, steps},
                   .places = {count, whole.stride, whole.dilation, {}, steps},
                   .first_place = begin * whole.stride - cut + OverhangOf(whole)});
  }
  return all;
}

// `canvas` with the results of one choice of phases for each axis. `kernels` has its channels
// before its filters.
absl::StatusOr<Value> WithPhases(const Value& canvas, const Value& images, Value kernels,
                                 std::span<const Phases> chosen) {
  const int64_t count = std::ssize(chosen);
  Layout places = Layout::RowMajor(canvas.shape());
  std::vector<Slide> slides;
  int64_t filters = kernels.shape()[2];
  for (int64_t i = 0; i < count; ++i) {
    const Phases& phases = chosen[i];
    kernels.layout = Unfolded(kernels.layout, kFirstExtent + i, phases.taps, phases.first_tap);
    places = Unfolded(places, kFirstExtent + i, phases.places, phases.first_place);
    slides.push_back(phases.slide);
    filters *= phases.taps.count;
  }
  kernels = MoveAxis(kernels, 1, 2 + count);
  kernels =
      Reshape(kernels, WithLeading({kernels.shape()[0], filters}, kernels.shape(), 2 + count));
  ASSIGN_OR_RETURN(const Value sums, Convolved(images, kernels, std::move(slides)));

  Ints phases_first(places.shape.size());
  std::iota(phases_first.begin(), phases_first.end(), 0);
  std::rotate(phases_first.begin() + kFirstExtent, phases_first.end() - count, phases_first.end());
  places = places.Permuted(phases_first);
  if (sums.count() == canvas.count() && places.Collapsed().IsContiguous()) {
    return Reshape(sums, canvas.shape());
  }
  return Replace(canvas, places, Reshape(sums, places.shape));
}

absl::StatusOr<Value> Transposed(const Value& images, const Value& kernels,
                                 std::span<const Slide> slides, const Shape& shape) {
  Shape larger = shape;
  std::vector<std::vector<Phases>> choices = {{}};
  for (int64_t axis = kFirstExtent; axis < images.rank(); ++axis) {
    const Slide& slide = slides[axis - kFirstExtent];
    larger[axis] += 2 * OverhangOf(slide);
    std::vector<std::vector<Phases>> longer;
    for (const Phases& phases : PhasesOf(slide, images.shape()[axis])) {
      for (const std::vector<Phases>& choice : choices)
        longer.emplace_back(choice).push_back(phases);
    }
    choices = std::move(longer);
  }
  RETURN_IF_ERROR(CheckShape(larger));
  Value canvas = Filled(*images.emit, {images.dtype, larger}, 0);
  for (const std::vector<Phases>& chosen : choices) {
    ASSIGN_OR_RETURN(canvas, WithPhases(canvas, images, kernels, chosen));
  }
  for (int64_t axis = kFirstExtent; axis < images.rank(); ++axis) {
    canvas = Slice(canvas, axis, (larger[axis] - shape[axis]) / 2, shape[axis]);
  }
  return canvas;
}

}  // namespace

Lowered Conv(const OpCall& call) {
  ASSIGN_OR_RETURN(Convolution conv, Convolution::Of(call, /*transposed=*/false));
  ASSIGN_OR_RETURN(const Shape shape, CountWindows(conv.x, conv.slides, /*rounds_up=*/false));
  return conv.Finish(shape, [&](const Shape& /*in_groups*/) {
    const Value images = conv.InGroups(conv.x, 1);
    const Value kernels = conv.InGroups(conv.weight, 0);
    return HasFewLongWindows(kernels, conv.slides) ? SumsOfProducts(images, kernels, conv.slides)
                                                   : Convolved(images, kernels, conv.slides);
  });
}

Lowered ConvTranspose(const OpCall& call) {
  ASSIGN_OR_RETURN(Convolution conv, Convolution::Of(call, /*transposed=*/true));
  ASSIGN_OR_RETURN(const Ints added, ForEachAxis("output_padding", call.Get<Ints>("output_padding"),
                                                 std::ssize(conv.slides), 0));
  Shape shape = conv.x.shape();
  for (int64_t axis = kLeadingAxes; axis < conv.x.rank(); ++axis) {
    Slide& slide = conv.slides[axis - kLeadingAxes];
    const absl::int128 extent = absl::int128(shape[axis] - 1) * slide.stride + slide.span() +
                                added[axis - kLeadingAxes] - slide.padding.before -
                                slide.padding.after;
    if ((extent < 0 && shape[axis] > 0) || extent > kMaxElements) {
      return Error(Reason::kShape, "axis {} of shape {} would get an extent {}", axis,
                   ToString(conv.x.shape()), extent < 0 ? "below 0" : "above 2^58");
    }
    shape[axis] = slide.count = extent < 0 ? 0 : static_cast<int64_t>(extent);
  }
  return conv.Finish(shape, [&](const Shape& in_groups) {
    const Value images = conv.InGroups(conv.x, 1);
    return Transposed(images, conv.InGroups(conv.weight, 0), conv.slides, in_groups);
  });
}

}  // namespace tensord
