// What an op lowers to: views, which are plain arithmetic on a Value, and the primitives.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/dtype.h"
#include "kernels/core/kernel.h"
#include "kernels/core/layout.h"
#include "kernels/core/reason.h"
#include "kernels/core/tensor.h"

namespace tensord {

class Emitter;

// An array in a graph that is being planned: a view of elements that its emitter knows by `id`.
struct Value {
  // Null for an optional operand that was left out.
  Emitter* emit = nullptr;
  int id = 0;
  DType dtype = DType::kBool;
  Layout layout;
  // A scalar that has yet to get a dtype from Emitter::Convert. `dtype` is its default.
  bool weak = false;
  // Of a weak value: Scalar::IntegersThatHoldIt.
  uint8_t held_by = 0;

  bool given() const { return emit != nullptr; }
  bool IsHeldBy(DType integer) const {
    return (held_by >> (static_cast<int>(integer) - 1) & 1U) != 0;
  }
  const Shape& shape() const { return layout.shape; }
  int64_t rank() const { return std::ssize(layout.shape); }
  int64_t count() const { return ElementCount(layout.shape); }
  Value ViewedAs(Layout view) const { return {emit, id, dtype, std::move(view)}; }
};

// Turns a primitive's status that is not 0 into the error that it stands for.
using Diagnosis = std::function<absl::Status(uint64_t status)>;

// The range that integers must lie in, and the error for one that does not.
struct Requirement {
  int64_t least;
  int64_t most;
  Reason reason;
  // The message, around the integer.
  std::string before;
  std::string after;

  absl::Status Check(DType dtype, const std::byte* element) const;
};

// Only Convert accepts weak values. Most ops use the shorter forms in expression.h and along.h.
class Emitter {
 public:
  virtual ~Emitter() = default;

  // A row-major array of `dtype`. The operands have its shape.
  virtual Value Map(Opcode opcode, DType dtype, std::span<const Value> operands) = 0;

  // Row-major results, none of them empty. The first operand gives the elements to a primitive that
  // reads a program. One that has a status needs a diagnosis, and runs even if its results are not
  // used.
  virtual std::vector<Value> RunForAll(const Primitive& primitive,
                                       std::span<const TensorType> results,
                                       std::span<const Value> operands, Diagnosis diagnosis) = 0;

  Value Run(const Primitive& primitive, const TensorType& result, std::span<const Value> operands) {
    return std::move(RunForAll(primitive, {&result, 1}, operands, nullptr)[0]);
  }

  // The same for a primitive whose result is `base` with some elements replaced. If that is not
  // given, the others are undefined.
  virtual Value RunInto(const Value& base, const Primitive& primitive, const TensorType& result,
                        std::span<const Value> operands) = 0;

  // Each element is the offset that `layout` gives it. `dtype` is an integer of 32 or 64 bits.
  virtual Value Positions(Layout layout, DType dtype) = 0;

  virtual Value Constant(const Tensor& tensor) = 0;

  // Row-major, in a buffer of its own.
  virtual Value Copy(const Value& x) = 0;

  // Whether it is read from memory in any case, so that nothing could be fused with its reader.
  virtual bool IsInMemory(const Value& x) const = 0;

  // Gives a weak value its dtype. Fails if it does not fit.
  virtual absl::StatusOr<Value> Convert(const Value& weak, DType dtype) = 0;

  // Checks integers that the host will know before the run: a small constant now, and a scalar
  // input before the request is admitted. Returns false for any others.
  virtual absl::StatusOr<bool> RequireOnHost(const Value& integers,
                                             const Requirement& requirement) = 0;

  virtual const Abilities& abilities() const = 0;
};

}  // namespace tensord
