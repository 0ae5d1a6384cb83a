// Serialises a message without copying its tensors' bytes.
//
// Protobuf merges messages that follow each other on the wire, so a message can be written in
// parts.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include "kernels/core/tensor.h"

namespace tensord {

class WireWriter {
 public:
  // Appends the fields that are set in `part`, a message of the type being written.
  void Append(const google::protobuf::MessageLite& part) {
    std::ignore = part.AppendToString(&pending_);
  }

  // Appends a v1::Tensor under the field numbers of `path`, outermost first. Unless it is
  // small, gRPC shares the tensor's buffer until it has sent it.
  void AppendTensor(std::initializer_list<int> path, const Tensor& tensor);

  // Appends a field of type `bytes`, shared in the same way.
  void AppendBytes(int field, const BufferPtr& bytes);

  // These append bytes as they are, for a reply that is no protobuf message. The second shares
  // them.
  void AppendRaw(std::string_view bytes) { pending_ += bytes; }
  void Lend(const BufferPtr& bytes);

  // Makes all that has been written the message in `field` of an outer one.
  void Nest(int field);

  size_t size() const;
  // Those of the message that are not shared with a buffer.
  size_t own_bytes() const { return flushed_bytes_ + pending_.size(); }

  grpc::ByteBuffer Finish() &&;

 private:
  void Flush();

  std::vector<grpc::Slice> slices_;
  std::string pending_;
  size_t flushed_bytes_ = 0;
};

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

std::string Varint(uint64_t value);

}  // namespace tensord
