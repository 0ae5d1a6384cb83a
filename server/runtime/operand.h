// What a request gives for one input of a graph.
#pragma once

#include <memory>
#include <string_view>
#include <variant>

#include "kernels/core/scalar.h"
#include "kernels/core/tensor.h"

namespace tensord {

struct Resident;
using ResidentPtr = std::shared_ptr<const Resident>;

// A tensor whose elements are still in the request, a scalar, the name of a resident tensor, or a
// resident tensor itself, such as a model's weight.
using Operand = std::variant<TensorType, Scalar, std::string_view, ResidentPtr>;

}  // namespace tensord
