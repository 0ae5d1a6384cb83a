// Reads the graph of a request.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "kernels/graph/graph.h"
#include "proto/wire_reader.h"
#include "tensord/v1/graph.pb.h"

namespace tensord {

absl::StatusOr<Graph> DecodeGraph(const v1::Graph& graph, const Payloads& payloads);

// About how much memory the decoded graph takes.
size_t DecodedBytes(const v1::Graph& graph, const Payloads& payloads);

// A SHA-256 in hex, whatever the order of fields on the wire. Leaves `graph` as it found it.
std::string GraphId(v1::Graph& graph, const Payloads& payloads);

}  // namespace tensord
