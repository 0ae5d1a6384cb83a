// What the protocol fixes beside its messages.
#pragma once

#include <cstddef>

namespace tensord {

// "Bearer TOKEN"
inline constexpr const char* kAuthorizationKey = "authorization";
// A session's id.
inline constexpr const char* kSessionKey = "tensord-session";
// In the trailers of a failed call: an ErrorReason's full name.
inline constexpr const char* kReasonKey = "tensord-reason";

// What gRPC lets a message have by default. An upload's may have that under any max-message-size.
inline constexpr size_t kGrpcDefaultLimit = 4 << 20;
// Of an upload or a download.
inline constexpr size_t kChunkBytes = 2 << 20;

}  // namespace tensord
