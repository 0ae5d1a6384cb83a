// Writes the results of Execute and Run, whose replies number their fields alike.
#pragma once

#include <cstddef>
#include <span>

#include <absl/status/status.h>

#include "kernels/graph/plan.h"
#include "proto/wire_writer.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// Refuses options that cannot be met.
absl::Status CheckOptions(const v1::Options& options, size_t result_count);

// At least the size of the reply, known before anything is computed.
double ReplySizeBound(const Plan& plan, v1::Encoding encoding);

void AppendOutputs(std::span<const Tensor> outputs, v1::Encoding encoding, WireWriter& writer);

}  // namespace tensord
