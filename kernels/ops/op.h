// The op table. Validation, planning and ListOps all read these rows.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/ops/emitter.h"

namespace tensord {

// In the order of Attribute::Value.
enum class AttributeType { kBool, kInt, kFloat, kString, kDType, kInts, kScalar };

struct AttributeSpec {
  std::string_view name;
  AttributeType type;
  bool required;
};

// One use of an op. The operands' count and the attributes have been checked against its row.
struct OpCall {
  Emitter& emit;
  std::span<const Value> operands;
  const Attributes& attributes;

  // Null if the attribute is absent.
  template <class T>
  const T* Find(std::string_view name) const {
    const auto found = attributes.find(name);
    return found == attributes.end() ? nullptr : &std::get<T>(found->second.value);
  }
};

struct Op {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string_view> inputs;
  std::vector<AttributeSpec> attributes;
  // The dtype rule, the shape rule and the lowering. Errors need not name the op.
  absl::StatusOr<Value> (*lower)(const OpCall&);
  // Whether `lower` takes scalars weak. Otherwise they arrive in their default dtypes.
  bool promotes = false;
  // The dtypes in which all operands may come.
  std::span<const DType> dtypes = kAllDTypes;
  // Whether, in an eager call, its operand may be on another device.
  bool crosses_devices = false;
};

// Sorted by name.
std::span<const Op> AllOps();

// Ignores letter case.
absl::StatusOr<const Op*> FindOp(std::string_view name);

// Checks a use of `op` against its row, and returns each attribute in the type that the row gives.
absl::StatusOr<Attributes> CheckSignature(const Op& op, size_t operand_count,
                                          Attributes attributes);

// The families, a file each.
std::vector<Op> ElementwiseOps();
std::vector<Op> ManipulationOps();

}  // namespace tensord
