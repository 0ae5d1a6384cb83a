// Short forms of our own ops, so that an ONNX op reads like its formula. All check what the ops
// check, and throw TraceFailure.
#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "server/onnx/node.h"

namespace tensord::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// At least one operand is no plain number.
Arrays DoAll(std::string_view op, std::span<const Array> operands, Attributes attributes = {});
Array Do(std::string_view op, const Arrays& operands, Attributes attributes = {});

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator&(const Array& a, const Array& b);
Array operator|(const Array& a, const Array& b);
Array operator-(const Array& x);
Array Equal(const Array& a, const Array& b);
Array Less(const Array& a, const Array& b);
Array AtMost(const Array& a, const Array& b);
Array Maximum(const Array& a, const Array& b);
Array Minimum(const Array& a, const Array& b);
Array Clamp(const Array& x, const Array& least, const Array& most);
Array Where(const Array& condition, const Array& a, const Array& b);
Array MatMul(const Array& a, const Array& b);
// In the dtype of `x`.
Array Sum(const Array& x, const Ints& axes, bool keeps_axes = false);

Array Cast(const Array& x, DType dtype);
// The half types as float32. An operand that is left out stays so.
Array Widen(const Array& x);

Array Reshape(const Array& x, const Shape& shape);
Array Flatten(const Array& x);
Array Expand(const Array& x, const Shape& shape);
Array Unsqueeze(const Array& x, int64_t axis);
Array Permute(const Array& x, const Ints& axes);
Array MoveAxis(const Array& x, int64_t from, int64_t to);
// Exchanges the last two axes.
Array Transposed(const Array& x);
// As in Python.
Array Slice(const Array& x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1);
// One slice along an axis, without that axis.
Array At(const Array& x, int64_t axis, int64_t index);
Array Concat(const Arrays& parts, int64_t axis);
Array Stack(const Arrays& parts, int64_t axis);
// A vector as one axis of so many, so that it broadcasts along the others.
Array Along(const Array& vector, int64_t axis, int64_t rank);
// One axis as two, of which the first has `count` entries.
Array Grouped(const Array& x, int64_t axis, int64_t count);
// The axes from `first` up to `end` as one.
Array Merged(const Array& x, int64_t first, int64_t end);
// `widths` has those before each axis, and then those after. A negative one cuts.
Array Pad(const Array& x, const Ints& widths, const Array& fill = {},
          const std::string& mode = "constant");

// Counted from the front.
int64_t AxisOf(int64_t axis, int64_t rank);
int64_t Extent(const Array& x, int64_t axis);
// first, first + 1, ..., end - 1
Ints Between(int64_t first, int64_t end);
void RequireRank(const Array& x, int64_t least, int64_t most = kMaxRank);
// Fails if it overflows.
int64_t Times(int64_t a, int64_t b);

// Elements that the host must know. Unless they follow from constants and shapes, this runs all
// that has been recorded.
Ints ReadInts(const Array& x);
Floats ReadFloats(const Array& x);
// Of a tensor with one element.
Scalar ReadScalar(const Array& x);
int64_t ReadInt(const Array& x);
double ReadFloat(const Array& x);

// Stacks any number of arrays, and holds few at a time.
class Stacker {
 public:
  void Add(const Array& x);
  bool empty() const { return rows_.empty() && blocks_.empty(); }
  // Along a new first axis. It is not empty.
  Array Finish() &&;

 private:
  Arrays rows_;
  Arrays blocks_;
};

}  // namespace tensord::onnx
