// Operands and attributes as they are typed on the command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/formats/table.h"
#include "tensord/client.h"

namespace tensord {

struct FileOperand {
  std::string path;
  std::optional<std::string> member;
};

// "x.npy", or "model.npz:w" for one tensor of an archive.
FileOperand SplitMember(const std::string& text);

// A file, [[1, 2], [3, 4]] or 0.5, each perhaps after "DTYPE:"; a bare type, float32[3, 4]; or
// a resident tensor, @w. `declared` is the dtype for text that names none.
absl::StatusOr<Operand> ParseOperand(const std::string& text, const TableOptions& table,
                                     std::optional<DType> declared = std::nullopt);

// Each is NAME=VALUE, where the value's look gives its type.
absl::StatusOr<Attributes> ParseAttributes(const std::vector<std::string>& assignments);

}  // namespace tensord
