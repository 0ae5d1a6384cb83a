// The operands of a request: checked first, and copied only once the request is sure to run.
#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "kernels/graph/execute.h"
#include "proto/wire_reader.h"
#include "tensord/v1/graph.pb.h"

namespace tensord {

using WireOperands = google::protobuf::RepeatedPtrField<v1::Operand>;

// Without `payloads`, tensors need no content. `graph` lends its input names to the errors.
absl::StatusOr<std::vector<InputType>> CheckOperands(const Graph& graph,
                                                     const WireOperands& operands,
                                                     const Payloads* payloads);

// Copies checked operands to where `device` reads fastest. Without a device, tensors stay behind.
absl::StatusOr<std::vector<Argument>> LoadOperands(const Graph& graph, const WireOperands& operands,
                                                   std::span<const InputType> types,
                                                   const Payloads& payloads, Device* device);

// For whatever in a request would need a resident tensor.
absl::Status NoSessionError(std::string_view what);

}  // namespace tensord
