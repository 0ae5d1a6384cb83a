// Parses a message without copying its tensors' bytes.
//
// One pass over the wire finds each field of type `bytes` and puts a short token in its place.
// Protobuf's own parser then reads what is left, so all of its rules hold. The tensors' bytes stay
// where gRPC received them until the caller has checked their sizes and has memory for them.
//
// A message of up to 1 KiB goes straight to the parser: its pass would cost more than the copy.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

namespace tensord {

// Two bytes on the wire can be a hundred once parsed, so a message's size alone bounds nothing.
inline constexpr size_t kMaxMessageFields = size_t{1} << 22;

// The received bytes, to which the tokens refer.
class Payloads {
 public:
  using ChunkVisitor = absl::FunctionRef<void(const uint8_t* data, size_t size)>;

  // Is told about how much memory the parsed form will take, and may refuse it. A large amount
  // is told in growing parts, since the scan itself takes time and memory.
  using RoomMaker = absl::FunctionRef<absl::Status(size_t bytes)>;

  // Fills `skeleton`, whose `bytes` fields then mean something only to the returned object.
  static absl::StatusOr<Payloads> Parse(const grpc::ByteBuffer& wire,
                                        google::protobuf::Message& skeleton, RoomMaker make_room);
  static absl::StatusOr<Payloads> Parse(const grpc::ByteBuffer& wire,
                                        google::protobuf::Message& skeleton) {
    return Parse(wire, skeleton, [](size_t) { return absl::OkStatus(); });
  }

  // These take a `bytes` field of the skeleton.
  size_t SizeOf(const std::string& field) const;
  void ForEachChunk(const std::string& field, ChunkVisitor visit) const;
  // `whole` is the size of the tensor that `out` is in.
  void CopyTo(const std::string& field, std::byte* out, size_t whole) const;

 private:
  void ForEachChunk(size_t begin, size_t end, ChunkVisitor visit) const;

  bool has_tokens() const { return !slices_.empty(); }

  std::vector<grpc::Slice> slices_;
  std::vector<size_t> slice_ends_;
};

}  // namespace tensord
