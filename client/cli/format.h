// Tensors as text for people.
#pragma once

#include <string>

#include "kernels/core/tensor.h"

namespace tensord {

// The type on one line, then nested, aligned rows. A large tensor shows only its edges. Each float
// has the fewest digits that tell it from its neighbours.
std::string Format(const Tensor& tensor);

}  // namespace tensord
