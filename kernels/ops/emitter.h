// What an op lowers to: views, which are plain arithmetic on a Value, and maps.
#pragma once

#include <span>
#include <utility>

#include <absl/status/statusor.h>

#include "kernels/core/dtype.h"
#include "kernels/core/layout.h"
#include "kernels/core/map_program.h"

namespace tensord {

// An array in a graph that is being planned: a view of elements that the emitter knows by `id`.
struct Value {
  int id = 0;
  DType dtype = DType::kBool;
  Layout layout;
  // A scalar that has yet to get a dtype from Emitter::Convert. `dtype` is its default.
  bool weak = false;

  const Shape& shape() const { return layout.shape; }
  Value ViewedAs(Layout view) const { return {id, dtype, std::move(view)}; }
};

// Only Convert accepts weak values.
class Emitter {
 public:
  virtual ~Emitter() = default;

  // A row-major array of `dtype`. The operands have its shape.
  virtual Value Map(Opcode opcode, DType dtype, std::span<const Value> operands) = 0;

  // Gives a weak value its dtype. Fails if it does not fit.
  virtual absl::StatusOr<Value> Convert(const Value& weak, DType dtype) = 0;

  Value Cast(const Value& x, DType dtype) { return Map(Opcode::kCast, dtype, {&x, 1}); }

  // Free if `x` is row-major already, else a copy.
  Value RowMajor(const Value& x) { return Cast(x, x.dtype); }

  Value Reshape(const Value& x, Shape shape) {
    return RowMajor(x).ViewedAs(Layout::RowMajor(std::move(shape)));
  }
};

}  // namespace tensord
