// The replies that describe things: the ops, the server, a resident tensor, a graph.
#pragma once

#include "server/runtime/planning.h"
#include "server/runtime/session.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

v1::ResidentTensor Describe(const std::string& name, const Resident& tensor);
v1::Step Describe(std::string_view primitive, std::span<const Graph::Node* const> nodes);
v1::ExplainResponse Describe(const Explanation& explanation);

}  // namespace tensord
