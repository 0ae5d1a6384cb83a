// Serialises a message without copying its tensors' bytes.
//
// Protobuf merges messages that follow each other on the wire, so a message can be written in
// parts.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include "kernels/core/tensor.h"

namespace tensord {

class WireWriter {
 public:
  // Appends the fields that are set in `part`, a message of the type being written.
  void Append(const google::protobuf::MessageLite& part) { part.AppendToString(&pending_); }

  // Appends a v1::Tensor under the field numbers of `path`, outermost first. gRPC shares the
  // tensor's buffer until it has sent it.
  void AppendTensor(std::initializer_list<int> path, const Tensor& tensor);

  grpc::ByteBuffer Finish() &&;

 private:
  void Flush();

  std::vector<grpc::Slice> slices_;
  std::string pending_;
};

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

std::string Varint(uint64_t value);

}  // namespace tensord
