// The fixed parameters of an op.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/core/dtype.h"
#include "kernels/core/scalar.h"

namespace tensord {

using Ints = std::vector<int64_t>;

struct Attribute {
  // One alternative per AttributeType of the wire, in its order.
  using Value = std::variant<bool, int64_t, double, std::string, DType, Ints, Scalar>;

  template <std::convertible_to<Value> T>
  Attribute(T from) : value(std::move(from)) {}
  Attribute(std::initializer_list<int64_t> ints) : value(Ints(ints)) {}

  Value value;
};

// Attributes{{"shape", {2, -1}}, {"dtype", DType::kFloat16}}
using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace tensord
