// The op table. Validation, planning, ListOps, the op reference and the tests all read these rows.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/ops/along.h"
#include "kernels/ops/emitter.h"

namespace tensord {

// The most operands, and the most results, that one use of an op may have.
inline constexpr int64_t kMaxArity = 100'000;

// An operand or a result: "x", or "min?" if it may be left out, or "arrays..." for one or more,
// or "inputs...?" for any number.
struct Parameter {
  Parameter(const char* text);

  std::string_view name;
  bool optional;
  bool variadic;
};

// In the order of Attribute::Value.
enum class AttributeType { kBool, kInt, kFloat, kString, kDType, kInts, kScalar };

struct AttributeSpec {
  static AttributeSpec Required(std::string_view name, AttributeType type) {
    return {name, type, true};
  }
  static AttributeSpec Optional(std::string_view name, AttributeType type) {
    return {name, type, false};
  }
  static AttributeSpec Defaulted(std::string_view name, Attribute fallback) {
    return {name, static_cast<AttributeType>(fallback.value.index()), false, std::move(fallback)};
  }

  std::string_view name;
  AttributeType type;
  bool required;
  std::optional<Attribute> fallback;
};

// The dtypes that an op has a meaning for.
enum class Domain { kAny, kNumeric, kReal, kIntegral, kFloat };

bool Contains(Domain domain, DType dtype);

struct Op;

// One use of an op. It has been checked against its row, which has filled in its defaults and added
// the optional operands that did not come.
struct OpCall {
  const Op& op;
  Emitter& emit;
  std::span<const Value> operands;
  const Attributes& attributes;
  // For the lowering of an op that measures: what its Measurement has come to.
  int64_t extent = 0;
  std::span<const Value> kept;

  // Null if the attribute is absent.
  template <class T>
  const T* Find(std::string_view name) const {
    const auto found = attributes.find(name);
    return found == attributes.end() ? nullptr : &std::get<T>(found->second.value);
  }

  // For one that is required or has a default.
  template <class T>
  const T& Get(std::string_view name) const {
    return std::get<T>(attributes.find(name)->second.value);
  }

  // The attribute `dtype`, or else `fallback`.
  DType DTypeOr(DType fallback) const;

  // The attribute `axis`, as one of `rank` axes or as a list of them. No list means all.
  absl::StatusOr<int64_t> Axis(int64_t rank) const;
  absl::StatusOr<Axes> AxesOf(int64_t rank) const;

  // Fails unless the op's row allows it.
  absl::Status CheckDType(DType dtype) const;

  // The dtype that those of `values` that are given promote to, checked against the row.
  absl::StatusOr<DType> CommonDType(std::span<const Value> values) const;
};

// An op's results. Most have one.
struct Values : std::vector<Value> {
  using vector::vector;
  Values(Value value) { push_back(std::move(value)); }
};

using Lowered = absl::StatusOr<Values>;

// The first half of an op whose results' shape depends on its data.
struct Measurement {
  static constexpr size_t kMaxKept = 3;

  // A single integer, which the host reads before the second half is planned.
  Value extent;
  // What was computed on the way, and the second half needs again.
  std::vector<Value> kept;
};

using Measured = absl::StatusOr<Measurement>;

struct Op {
  std::string_view name;
  std::string_view summary;
  std::vector<Parameter> inputs;
  std::vector<AttributeSpec> attributes;
  // The dtype rule, the shape rule and the lowering. Errors need not name the op.
  Lowered (*lower)(const OpCall&);
  // Of the first operand; of all together if it promotes; of the result if it has no operands.
  Domain dtypes = Domain::kAny;
  std::vector<Parameter> outputs = {"out"};
  // Whether `lower` takes scalars weak. Otherwise they arrive in their default dtypes.
  bool promotes = false;
  // Whether its result has the type of its first operand, whatever the others are.
  bool keeps_type = false;
  // Whether its operand may be on another device.
  bool crosses_devices = false;
  // Null unless its results' shape depends on its data.
  Measured (*measure)(const OpCall&) = nullptr;
  // Whether a single number there is the extent, so that a constant needs no measuring.
  bool last_operand_may_be_extent = false;
  // Whether the server puts a stored graph's ops in its place, so that it has no lowering.
  bool calls_a_model = false;

  // Such as "x1", or "arrays[2]".
  std::string NameOfOperand(size_t index, size_t operand_count) const;
  bool IsOptional(size_t operand) const {
    return operand < inputs.size() && inputs[operand].optional && !inputs[operand].variadic;
  }
};

// Sorted by name.
std::span<const Op> AllOps();

// Ignores letter case.
absl::StatusOr<const Op*> FindOp(std::string_view name);

// Checks a use of `op` against its row, and returns each attribute in the type that the row gives.
absl::StatusOr<Attributes> CheckSignature(const Op& op, size_t operand_count,
                                          Attributes attributes);

// Negative axes count from the end.
absl::StatusOr<int64_t> CheckAxis(int64_t axis, int64_t rank);
// The same for a list, in which none may come twice.
absl::StatusOr<Ints> CheckAxes(const Ints& axes, int64_t rank);

absl::Status CheckRankAtLeast(const Value& x, int64_t rank);

// `value` in `dtype`. Fails for a weak one that does not fit.
absl::StatusOr<Value> InDType(const Value& value, DType dtype);
// `value` with a dtype: its default, if it is weak.
absl::StatusOr<Value> Strong(const Value& value);

// Two operands that are to be compared, each with a dtype. An integer scalar that the other's dtype
// cannot hold is no error here: it gets its default.
absl::StatusOr<Values> Comparable(const OpCall& call, std::span<const Value> operands);

// `name` is the operand's.
absl::Status CheckIntegers(std::string_view name, const Value& x);
// Indices for one axis of `shape`, as int64 counted from the front. One out of range fails the run.
absl::StatusOr<Value> CheckIndices(const Value& indices, const Shape& shape, int64_t axis);

// The shape that those of `values` that are given broadcast to.
absl::StatusOr<Shape> CommonShape(std::span<const Value> values);
// Fails unless `from` broadcasts to exactly `to`.
absl::Status CheckBroadcast(const Shape& from, const Shape& to);

}  // namespace tensord
