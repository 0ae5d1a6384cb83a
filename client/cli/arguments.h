// Operands and attributes as they are typed on the command line.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "tensord/client.h"

namespace tensord {

// x.npy, [[1, 2], [3, 4]] or 0.5, each perhaps after "DTYPE:"; a bare type, float32[3, 4]; or
// a resident tensor, @w.
absl::StatusOr<Operand> ParseOperand(const std::string& text);

// Each is NAME=VALUE, where the value's look gives its type.
absl::StatusOr<Attributes> ParseAttributes(const std::vector<std::string>& assignments);

}  // namespace tensord
