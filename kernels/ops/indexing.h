// What the ops that replace elements have in common.
#pragma once

#include "kernels/ops/op.h"

namespace tensord {

// `x` with the call's operand "values" in those places. The rest is as for Replace.
absl::StatusOr<Value> Update(const OpCall& call, const Value& x, const Layout& places,
                             const Value& offsets = {});

// The row of an op whose result has the type of its first operand.
Op Updating(Op op);

}  // namespace tensord
