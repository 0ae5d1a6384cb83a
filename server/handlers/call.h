// A request that came over gRPC. Its handler goes from the request's bytes to the reply's, and
// knows nothing of threads or completion queues.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/support/byte_buffer.h>

#include "proto/wire_reader.h"
#include "proto/wire_writer.h"
#include "server/runtime/request.h"

namespace tensord {

struct Call : Request {
  using Request::Request;

  // Reserves what the parsed request takes, and a worker if it is large.
  Outcome<Payloads> Parse(google::protobuf::Message& message) const;
  // The same for an upload's message, whose one copy is faster where it has just been received.
  Outcome<Payloads> ParseChunk(google::protobuf::Message& message) const;
  // The same for a list of names. One that is no longer than a session's needs no free memory.
  Outcome<Payloads> ParseNames(google::protobuf::Message& message) const;

  // Unless it is larger than a message may be.
  absl::Status Reply(const google::protobuf::Message& message);

  grpc::ByteBuffer request_bytes;
  WireWriter reply;
};

}  // namespace tensord
