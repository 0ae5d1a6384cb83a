#include "server/onnx/formulas.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/ops/op.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

// No list of axes, extents or counts is longer.
constexpr int64_t kMostRead = 1 << 20;

template <class T>
std::vector<T> Read(const Array& x) {
  if (x.count() > kMostRead) {
    Fail(Reason::kShape, "expected a short list of numbers, not {}", ToString(x.type()));
  }
  const Tensor tensor = x.tracer()->Read(x);
  std::vector<T> numbers;
  Visit(x.dtype(), [&]<class From>(From) {
    for (const From element : tensor.values<From>()) numbers.push_back(CastTo<T>(element));
  });
  return numbers;
}

const Array& Single(const Array& x) {
  if (x.count() != 1) Fail(Reason::kShape, "expected one number, not {}", ToString(x.type()));
  return x;
}

}  // namespace

Arrays DoAll(std::string_view op, std::span<const Array> operands, Attributes attributes) {
  for (const Array& x : operands) {
    if (x.given() && x.tracer() != nullptr) {
      return x.tracer()->Apply(op, operands, std::move(attributes));
    }
  }
  Fail(Reason::kMalformed, "an input that it needs is left out");
}

Array Do(std::string_view op, const Arrays& operands, Attributes attributes) {
  return DoAll(op, operands, std::move(attributes)).at(0);
}

Array operator+(const Array& a, const Array& b) { return Do("add", {a, b}); }
Array operator-(const Array& a, const Array& b) { return Do("subtract", {a, b}); }
Array operator*(const Array& a, const Array& b) { return Do("multiply", {a, b}); }
Array operator/(const Array& a, const Array& b) { return Do("divide", {a, b}); }
Array operator&(const Array& a, const Array& b) { return Do("bitwise_and", {a, b}); }
Array operator|(const Array& a, const Array& b) { return Do("bitwise_or", {a, b}); }
Array operator-(const Array& x) { return Do("negative", x); }
Array Equal(const Array& a, const Array& b) { return Do("equal", {a, b}); }
Array Less(const Array& a, const Array& b) { return Do("less", {a, b}); }
Array AtMost(const Array& a, const Array& b) { return Do("less_equal", {a, b}); }
Array Maximum(const Array& a, const Array& b) { return Do("maximum", {a, b}); }
Array Minimum(const Array& a, const Array& b) { return Do("minimum", {a, b}); }
Array MatMul(const Array& a, const Array& b) { return Do("matmul", {a, b}); }

Array Clamp(const Array& x, const Array& least, const Array& most) {
  return Minimum(Maximum(x, least), most);
}

Array Where(const Array& condition, const Array& a, const Array& b) {
  return Do("where", {condition, a, b});
}

Array Sum(const Array& x, const Ints& axes, bool keeps_axes) {
  return Cast(Do("sum", x, {{"axis", axes}, {"keepdims", keeps_axes}}), x.dtype());
}

Array Cast(const Array& x, DType dtype) {
  return x.dtype() == dtype ? x : Do("cast", x, {{"dtype", dtype}});
}

Array Widen(const Array& x) { return x.given() ? Cast(x, Widened(x.dtype())) : x; }

Array Reshape(const Array& x, const Shape& shape) {
  return x.shape() == shape ? x : Do("reshape", x, {{"shape", shape}});
}

Array Flatten(const Array& x) { return Reshape(x, {x.count()}); }

Array Expand(const Array& x, const Shape& shape) {
  return x.shape() == shape ? x : Do("broadcast_to", x, {{"shape", shape}});
}

Array Unsqueeze(const Array& x, int64_t axis) { return Do("expand_dims", x, {{"axis", axis}}); }

Array Permute(const Array& x, const Ints& axes) { return Do("permute_dims", x, {{"axes", axes}}); }

Array MoveAxis(const Array& x, int64_t from, int64_t to) {
  return from == to ? x : Do("moveaxis", x, {{"source", from}, {"destination", to}});
}

Array Transposed(const Array& x) { return Do("matrix_transpose", x); }

Array Slice(const Array& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  return Do("slice", x, {{"axes", axis}, {"starts", start}, {"stops", stop}, {"steps", step}});
}

Array At(const Array& x, int64_t axis, int64_t index) {
  const int64_t extent = Extent(x, axis);
  if (index < -extent || index >= extent) {
    Fail(Reason::kIndex, "index {} is out of range for axis {} of shape {}", index, axis,
         ToString(x.shape()));
  }
  if (index < 0) index += extent;
  return Do("squeeze", Slice(x, axis, index, index + 1), {{"axis", axis}});
}

Array Concat(const Arrays& parts, int64_t axis) { return Do("concat", parts, {{"axis", axis}}); }

Array Stack(const Arrays& parts, int64_t axis) { return Do("stack", parts, {{"axis", axis}}); }

Array Along(const Array& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[AxisOf(axis, rank)] = vector.count();
  return Reshape(vector, shape);
}

Array Grouped(const Array& x, int64_t axis, int64_t count) {
  axis = AxisOf(axis, x.rank());
  Shape shape = x.shape();
  if (count <= 0 || shape[axis] % count != 0) {
    Fail(Reason::kShape, "axis {} of shape {} cannot be divided into {}", axis, ToString(shape),
         count);
  }
  shape[axis] /= count;
  shape.insert(shape.begin() + axis, count);
  return Reshape(x, shape);
}

Array Merged(const Array& x, int64_t first, int64_t end) {
  RequireRank(x, end);
  Shape shape = x.shape();
  const int64_t count = ElementCount({shape.begin() + first, shape.begin() + end});
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), count);
  return Reshape(x, shape);
}

Array Pad(const Array& x, const Ints& widths, const Array& fill, const std::string& mode) {
  const int64_t rank = x.rank();
  Ints added;
  Ints starts;
  Ints stops;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t before = CheckedSize("a pad", widths.at(axis), -INT32_MAX);
    const int64_t after = CheckedSize("a pad", widths.at(rank + axis), -INT32_MAX);
    const int64_t extent = x.shape()[axis];
    if (extent + before + after < 0) {
      Fail(Reason::kShape, "pads {} cut more than shape {} has", ToString(widths),
           ToString(x.shape()));
    }
    starts.push_back(std::clamp<int64_t>(-before, 0, extent));
    stops.push_back(std::clamp<int64_t>(extent + after, starts.back(), extent));
    // What is left to cut at one end is cut from what the other end adds.
    const int64_t total = extent + before + after - (stops.back() - starts.back());
    const int64_t first = std::clamp<int64_t>(before, 0, total);
    added.insert(added.end(), {first, total - first});
  }
  Array inner = Do("slice", x, {{"starts", starts}, {"stops", stops}});
  if (std::ranges::count(added, 0) == 2 * rank) return inner;
  return Do("pad", {inner, fill}, {{"pad_width", added}, {"mode", mode}});
}

int64_t AxisOf(int64_t axis, int64_t rank) { return OrFail(CheckAxis(axis, rank)); }

int64_t Extent(const Array& x, int64_t axis) { return x.shape()[AxisOf(axis, x.rank())]; }

Ints Between(int64_t first, int64_t end) {
  Ints numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void RequireRank(const Array& x, int64_t least, int64_t most) {
  if (x.rank() >= least && x.rank() <= most) return;
  const std::string_view bound = least == most ? "" : x.rank() < least ? "at least " : "at most ";
  Fail(Reason::kShape, "expected {}{} axes, not shape {}", bound, x.rank() < least ? least : most,
       ToString(x.shape()));
}

int64_t Times(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxElements || product < -kMaxElements) {
    Fail(Reason::kShape, "{} times {} is too large for an extent", a, b);
  }
  return product;
}

Ints ReadInts(const Array& x) { return Read<int64_t>(x); }
Floats ReadFloats(const Array& x) { return Read<double>(x); }
int64_t ReadInt(const Array& x) { return ReadInts(Single(x))[0]; }
double ReadFloat(const Array& x) { return ReadFloats(Single(x))[0]; }

Scalar ReadScalar(const Array& x) {
  switch (KindOf(Single(x).dtype())) {
    case Kind::kBool:
      return ReadInt(x) != 0;
    case Kind::kSigned:
      return ReadInt(x);
    case Kind::kUnsigned:
      return Read<uint64_t>(x)[0];
    case Kind::kFloat:
      return ReadFloat(x);
    default:
      return std::complex(ReadFloat(Do("real", x)), ReadFloat(Do("imag", x)));
  }
}

void Stacker::Add(const Array& x) {
  constexpr size_t kAtOnce = 256;
  rows_.push_back(x);
  if (rows_.size() == kAtOnce) blocks_.push_back(Stack(std::exchange(rows_, {}), 0));
  if (blocks_.size() == kAtOnce) blocks_ = Concat(blocks_, 0);
}

Array Stacker::Finish() && {
  if (!rows_.empty()) blocks_.push_back(Stack(rows_, 0));
  return blocks_.size() == 1 ? blocks_[0] : Concat(blocks_, 0);
}

}  // namespace tensord::onnx
