// The tensors of an ONNX file, and their types.
#pragma once

#include <filesystem>
#include <functional>

#include "kernels/core/device.h"
#include "proto/wire_reader.h"
#include "server/onnx/body.h"
#include "tensord/onnx/model.pb.h"

namespace tensord::onnx {

// Where a model comes from, and where it goes.
struct Loading {
  // For the weights.
  RunContext context;
  Buffer::Owner owner;
  // Is told of other memory before it is taken, and may refuse it.
  std::function<absl::Status(size_t bytes)> make_room;
  // Empty if it may have no external data.
  std::filesystem::path folder;
  // Is told of each file of such data before it is read.
  std::function<void(const std::filesystem::path&)> on_file;
};

absl::StatusOr<Stored> LoadTensor(const TensorProto& tensor, const Payloads& payloads,
                                  const Loading& loading);

absl::StatusOr<Model::Port> PortOf(const ValueInfoProto& value);

}  // namespace tensord::onnx
