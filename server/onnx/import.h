// Makes a model of an ONNX file.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "server/onnx/tensors.h"

namespace tensord::onnx {

// Refuses, by name, every op, attribute and type that we do not support.
absl::StatusOr<Model> Import(const grpc::ByteBuffer& file, const Loading& loading);

}  // namespace tensord::onnx
