// A demand on the data that is not a range of integers.
#pragma once

#include <utility>

#include "kernels/ops/expression.h"

namespace tensord {

// Fails the run with `error` unless all of these bools are true. On a GPU the kernels that follow
// still run, so they must be safe without it.
inline void RequireTrue(const Value& holds, absl::Status error) {
  if (holds.count() == 0) return;
  const Value faults = Cast(Apply(Opcode::kNot, holds), DType::kUint64);
  holds.emit->RunForAll(Check{0}, {}, {&faults, 1},
                        [error = std::move(error)](uint64_t /*status*/) { return error; });
}

}  // namespace tensord
