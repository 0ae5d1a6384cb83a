// The folder --models: NAME.onnx, or Triton's NAME/VERSION/model.onnx with an optional
// config.pbtxt.
#pragma once

#include <string>

#include "server/runtime/models/model.h"

namespace tensord::onnx {

// Fails only if the folder itself cannot be read. Versions whose files have not changed are taken
// from `old`. So is a model that was ready and would not be any more. Each problem is logged, and
// sets `has_problems`.
absl::StatusOr<ModelSet> ReadModels(const std::string& folder, const ModelSet& old,
                                    const RunContext& context, Device& cpu, bool& has_problems);

}  // namespace tensord::onnx
