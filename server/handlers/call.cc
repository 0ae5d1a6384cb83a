#include "server/handlers/call.h"

#include <algorithm>

#include "kernels/core/errors.h"
#include "proto/metadata.h"

namespace tensord {
namespace {

Outcome<Payloads> ParseWithin(const Call& call, google::protobuf::Message& message, size_t limit,
                              size_t quick_limit, size_t uncounted = 0) {
  const size_t size = call.request_bytes.Length();
  if (size > limit) {
    return Error(Reason::kLimit,
                 "the request has {} bytes, and max-message-size is {}; with tensord's own "
                 "service, send a large tensor with Upload, in chunks",
                 size, call.runtime.settings.max_message_size);
  }
  if (size > quick_limit) RETURN_UNLESS_DONE(call.ticket->Reserve(Lane::kBrief));
  WaitRelay relay;
  const auto make_room = [&](size_t bytes) {
    return relay.ToStatus(call.ReserveScratch(
        bytes > 4 * kQuickBytes ? Lane::kBrief : Lane::kPoller, Minus(bytes, uncounted)));
  };
  return relay.ToOutcome(Payloads::Parse(call.request_bytes, message, make_room));
}

}  // namespace

Outcome<Payloads> Call::Parse(google::protobuf::Message& message) const {
  return ParseWithin(*this, message, runtime.settings.max_message_size, kQuickBytes);
}

Outcome<Payloads> Call::ParseChunk(google::protobuf::Message& message) const {
  return ParseWithin(*this, message, std::max(runtime.settings.max_message_size, kGrpcDefaultLimit),
                     kGrpcDefaultLimit);
}

Outcome<Payloads> Call::ParseNames(google::protobuf::Message& message) const {
  constexpr size_t kBytesPerName = 1024;
  return ParseWithin(*this, message, runtime.settings.max_message_size, kQuickBytes,
                     session != nullptr ? kBytesPerName * session->size() : 0);
}

absl::Status Call::Reply(const google::protobuf::Message& message) {
  if (const size_t size = message.ByteSizeLong(); size > runtime.settings.max_message_size) {
    return Error(Reason::kLimit, "the reply would have {} bytes, and max-message-size is {}", size,
                 runtime.settings.max_message_size);
  }
  reply.Append(message);
  return absl::OkStatus();
}

}  // namespace tensord
