// The stored graph that a request names, or brings.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kernels/graph/graph.h"
#include "server/handlers/call.h"

namespace tensord {

// Loads an ONNX file that came with the request, as its only model, whose name is empty. `file` is
// a field of the request.
Outcome<> UseOwnModel(Call& call, const std::string& file, const Payloads& payloads,
                      std::string_view device);

// The graph of one call, once the model is known to be ready and to take so many inputs.
absl::StatusOr<Graph> GraphOfModel(const Request& request, std::string_view reference,
                                   size_t input_count);

// A Job's key for that graph.
std::string KeyOfModel(std::string_view reference);

}  // namespace tensord
