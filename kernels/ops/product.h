// The batched matrix product, for ops that are built on it.
#pragma once

#include <absl/status/statusor.h>

#include "kernels/ops/emitter.h"

namespace tensord {

struct Factors {
  Value a;
  Value b;
  // Of the result. It holds each factor's values, which are widened only as they are read.
  DType dtype;
};

// The factors have two axes or more, in any layout, and agree in k. The other axes broadcast.
absl::StatusOr<Value> Product(Factors factors);

}  // namespace tensord
