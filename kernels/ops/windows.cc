// The geometry of sliding windows, and pooling.
#include "kernels/ops/windows.h"

#include <algorithm>
#include <limits>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using enum Opcode;

// So many elements of a window are combined by one map.
constexpr int64_t kShortWindow = 8;

// Combines each window along an axis that has its padding already. Long windows that overlap much
// are put together from the results for short ones, so that time grows with the logarithm of the
// window.
Value CombineWindows(Opcode combine, const Value& x, int64_t axis, const Slide& slide) {
  const int64_t extent = x.shape()[axis];
  const bool is_long = slide.window > kShortWindow;
  if (is_long && slide.count <= kShortWindow * extent / slide.window) {
    const Value windows = MoveAxis(x.ViewedAs(Unfolded(x.layout, axis, slide)), x.rank(), axis + 1);
    Axes axes(windows.rank());
    axes[axis + 1] = true;
    return Reshape(ReduceOver(combine, windows, axes), x.layout.Sliced(axis, 0, slide.count).shape);
  }
  Value result;
  if (is_long) {
    Slide parts{.window = kShortWindow, .dilation = slide.dilation};
    parts.count = extent - parts.span() + 1;
    Slide whole = slide;
    whole.window /= kShortWindow;
    whole.dilation *= kShortWindow;
    result = CombineWindows(combine, CombineWindows(combine, x, axis, parts), axis, whole);
  }
  for (int64_t i = is_long ? slide.window / kShortWindow * kShortWindow : 0; i < slide.window;
       ++i) {
    const Value next =
        x.ViewedAs(x.layout.Sliced(axis, i * slide.dilation, slide.count, slide.stride));
    result = result.given() ? Apply(combine, result, next) : next;
  }
  return result;
}

struct Pooling {
  std::vector<Slide> slides;
  Shape shape;

  static absl::StatusOr<Pooling> Of(const OpCall& call) {
    const Value& x = call.operands[0];
    ASSIGN_OR_RETURN(std::vector<Slide> slides, SlidesOf(call, x, call.Get<Ints>("window")));
    ASSIGN_OR_RETURN(Shape shape, CountWindows(x, slides, call.Get<bool>("ceil_mode")));
    return Pooling{std::move(slides), std::move(shape)};
  }

  // One axis at a time. The last is the slowest to step through, and by then the least is left.
  absl::StatusOr<Value> Combined(Opcode combine, const Value& images, const Scalar& neutral) const {
    Emitter& emit = *images.emit;
    if (images.count() == 0) return Filled(emit, {images.dtype, shape}, neutral);
    std::vector<Margins> margins;
    for (const Slide& slide : slides) {
      const int64_t reach = (slide.count - 1) * slide.stride + slide.span() - slide.padding.before;
      const int64_t extent = images.shape()[kLeadingAxes + margins.size()];
      margins.push_back({slide.padding.before, std::max<int64_t>(reach - extent, 0)});
    }
    ASSIGN_OR_RETURN(Value x, Padded(images, margins, Filled(emit, {images.dtype, {}}, neutral)));
    for (int64_t i = 0; i < std::ssize(slides); ++i) {
      x = CombineWindows(combine, x, kLeadingAxes + i, slides[i]);
    }
    return x;
  }
};

Lowered MaxPool(const OpCall& call) {
  const Value& x = call.operands[0];
  ASSIGN_OR_RETURN(const Pooling pooling, Pooling::Of(call));
  ASSIGN_OR_RETURN(const Value maxima, pooling.Combined(kMaximum, Widen(x), Lowest(x.dtype)));
  return Cast(maxima, x.dtype);
}

// How many elements of each window lie from `begin` up to `end`, counted from where the padding
// starts.
Value CountWithin(Emitter& emit, const Slide& slide, int64_t begin, int64_t end) {
  if (begin == 0 && (slide.count - 1) * slide.stride + slide.span() <= end) {
    return Filled(emit, {DType::kInt64, {1}}, slide.window);
  }
  const Value starts = emit.Positions({{slide.count}, {slide.stride}}, DType::kInt64);
  const auto before = [&](int64_t place) {
    return Clamp(Apply(kFloorDivide, place + slide.dilation - 1 - starts, slide.dilation), 0,
                 slide.window);
  };
  const Value before_end = before(end);
  return before_end - before(begin);
}

Lowered AveragePool(const OpCall& call) {
  const Value& x = call.operands[0];
  const DType dtype = FloatFor(x.dtype);
  ASSIGN_OR_RETURN(const Pooling pooling, Pooling::Of(call));
  ASSIGN_OR_RETURN(const Value sums, pooling.Combined(kAdd, Cast(x, Widened(dtype)), 0));
  Value counts = Filled(call.emit, {PartOf(sums.dtype), {}}, 1);
  for (int64_t axis = kLeadingAxes; axis < x.rank(); ++axis) {
    const Slide& slide = pooling.slides[axis - kLeadingAxes];
    const int64_t end = slide.padding.before + x.shape()[axis];
    const Value along = call.Get<bool>("count_include_pad")
                            ? CountWithin(call.emit, slide, 0, end + slide.padding.after)
                            : CountWithin(call.emit, slide, slide.padding.before, end);
    Shape column(x.rank() - axis, 1);
    column[0] = along.count();
    counts = counts * Reshape(Cast(along, counts.dtype), column);
  }
  return Cast(PartByPart(sums, [&](const Value& part) { return part / counts; }), dtype);
}

}  // namespace

Scalar Lowest(DType dtype) {
  if (IsInexact(dtype)) return -std::numeric_limits<double>::infinity();
  if (KindOf(dtype) != Kind::kSigned) return false;
  return std::numeric_limits<int64_t>::min() >> (64 - 8 * SizeOf(dtype));
}

absl::Status CheckSizes(std::string_view name, const Ints& numbers, int64_t least) {
  const auto fits = [&](int64_t number) { return number >= least && number <= kMaxElements; };
  if (std::ranges::all_of(numbers, fits)) return absl::OkStatus();
  return Error(Reason::kValue, "each entry of {} must be from {} to 2^58, but it is {}", name,
               least, ToString(numbers));
}

absl::StatusOr<Ints> ForEachAxis(std::string_view name, Ints numbers, int64_t axes, int64_t least) {
  RETURN_IF_ERROR(CheckSizes(name, numbers, least));
  if (numbers.size() == 1) return Ints(axes, numbers[0]);
  if (std::ssize(numbers) == axes) return numbers;
  return Error(Reason::kValue, "{} {} must have one entry, or one for each of {} spatial {}", name,
               ToString(numbers), axes, axes == 1 ? "axis" : "axes");
}

absl::StatusOr<std::vector<Slide>> SlidesOf(const OpCall& call, const Value& images,
                                            const Ints& windows) {
  const int64_t axes = images.rank() - kLeadingAxes;
  if (axes < 1 || axes > 3) {
    return Error(Reason::kShape, "expected the shape [batch, channels, 1 to 3 extents], not {}",
                 ToString(images.shape()));
  }
  ASSIGN_OR_RETURN(const Ints window, ForEachAxis("the window", windows, axes, 1));
  const Ints* strides = call.Find<Ints>("stride");
  ASSIGN_OR_RETURN(const Ints stride, ForEachAxis("stride", strides ? *strides : window, axes, 1));
  ASSIGN_OR_RETURN(const Ints dilation,
                   ForEachAxis("dilation", call.Get<Ints>("dilation"), axes, 1));
  const auto& paddings = call.Get<Ints>("padding");
  const int64_t sides = std::ssize(paddings) == 2 * axes ? 2 : 1;
  ASSIGN_OR_RETURN(const Ints padding, ForEachAxis("padding", paddings, sides * axes, 0));
  std::vector<Slide> slides;
  for (int64_t i = 0; i < axes; ++i) {
    if (window[i] - 1 > (kMaxElements - 1) / dilation[i]) {
      return Error(Reason::kValue, "a window of {} with a dilation of {} spans more than 2^58",
                   window[i], dilation[i]);
    }
    slides.push_back({window[i], stride[i], window[i] > 1 ? dilation[i] : 1,
                      Margins{padding[sides * i], padding[sides * i + sides - 1]}});
  }
  return slides;
}

absl::StatusOr<Shape> CountWindows(const Value& images, std::span<Slide> slides, bool rounds_up) {
  Shape shape = images.shape();
  for (int64_t axis = kLeadingAxes; axis < images.rank(); ++axis) {
    Slide& slide = slides[axis - kLeadingAxes];
    const int64_t end = slide.padding.before + shape[axis];
    const int64_t room =
        end + slide.padding.after - slide.span() + (rounds_up ? slide.stride - 1 : 0);
    if (room < 0 && shape[axis] > 0) {
      return Error(Reason::kShape,
                   "a window that spans {} does not fit axis {} of shape {}, padded by {} and {}",
                   slide.span(), axis, ToString(images.shape()), slide.padding.before,
                   slide.padding.after);
    }
    slide.count = room < 0 ? 0 : room / slide.stride + 1;
    if (rounds_up) slide.count = std::min(slide.count, DivideRoundingUp(end, slide.stride));
    shape[axis] = slide.count;
  }
  RETURN_IF_ERROR(CheckShape(shape));
  return shape;
}

Layout Unfolded(const Layout& layout, int64_t axis, const Slide& slide, int64_t start) {
  Layout windows = layout.Sliced(axis, start, slide.count, slide.stride);
  windows.shape.push_back(slide.window);
  windows.strides.push_back(slide.window > 1 ? layout.strides[axis] * slide.dilation : 0);
  return windows;
}

absl::StatusOr<Value> Padded(const Value& x, std::span<const Margins> margins, const Value& fill) {
  const int64_t first = x.rank() - std::ssize(margins);
  Shape shape = x.shape();
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    shape[axis] += margins[axis - first].before + margins[axis - first].after;
  }
  if (shape == x.shape()) return x;
  RETURN_IF_ERROR(CheckShape(shape));
  Layout inside = Layout::RowMajor(shape);
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    inside = inside.Sliced(axis, margins[axis - first].before, x.shape()[axis]);
  }
  return Replace(BroadcastTo(fill, shape), inside, x);
}

std::vector<Op> WindowOps() {
  using Spec = AttributeSpec;
  const Spec stride = Spec::Defaulted("stride", Ints{1});
  const Spec padding = Spec::Defaulted("padding", Ints{0});
  const Spec dilation = Spec::Defaulted("dilation", Ints{1});
  const Spec groups = Spec::Defaulted("groups", 1);
  const Spec window = Spec::Required("window", AttributeType::kInts);
  const Spec pool_stride = Spec::Optional("stride", AttributeType::kInts);
  const Spec ceil_mode = Spec::Defaulted("ceil_mode", false);
  return {
      {"conv",
       "Correlates x [batch, channels, 1 to 3 extents] with weight [filters, channels / groups, "
       "window], and adds bias [filters].",
       {"x", "weight", "bias?"},
       {stride, padding, dilation, groups},
       Conv},
      {"conv_transpose",
       "The transpose of conv, for weight [channels, filters / groups, window].",
       {"x", "weight", "bias?"},
       {stride, padding, Spec::Defaulted("output_padding", Ints{0}), dilation, groups},
       ConvTranspose},
      {"max_pool",
       "The largest in each window of x [batch, channels, 1 to 3 extents]; NaN if any is.",
       {"x"},
       {window, pool_stride, padding, dilation, ceil_mode},
       MaxPool,
       Domain::kReal},
      {"avg_pool",
       "The mean of each window of x [batch, channels, 1 to 3 extents]; integers give float64.",
       {"x"},
       {window, pool_stride, padding, dilation, ceil_mode,
        Spec::Defaulted("count_include_pad", true)},
       AveragePool},
  };
}

}  // namespace tensord
