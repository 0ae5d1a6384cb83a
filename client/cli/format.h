// Tensors as text for people.
#pragma once

#include <string>

#include "tensord/client.h"

namespace tensord {

// The type on one line, then nested, aligned rows. A large tensor shows only its edges. Each float
// has the fewest digits that tell it from its neighbours.
std::string Format(const Tensor& tensor);

// Its name, type, device and size on one line, and its content if that came.
std::string Format(const RemoteTensor& tensor);

}  // namespace tensord
