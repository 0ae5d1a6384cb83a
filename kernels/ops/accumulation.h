// Accumulating scatter, on any device.
#pragma once

#include "kernels/ops/emitter.h"

namespace tensord {

// `base`, of shape [outer, *, inner], with each row of `values`, of shape [outer, length, inner],
// combined in turn with one of its own rows. `offsets`, of shape [outer or 1, length], say how many
// elements past the start of its matrix that row lies. The values are cast to the dtype of `base`.
// Half types are combined in float32, and rounded once.
Value Accumulated(Opcode combine, const Value& base, const Value& offsets, const Value& values);

}  // namespace tensord
