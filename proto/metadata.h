// What the protocol fixes beside its messages.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tensord {

// "Bearer TOKEN"
inline constexpr const char* kAuthorizationKey = "authorization";
// A session's id.
inline constexpr const char* kSessionKey = "tensord-session";
// An id that a client of the session has chosen for itself.
inline constexpr const char* kClientKey = "tensord-client";
// The lease that it asks for, in milliseconds.
inline constexpr const char* kLeaseKey = "tensord-lease";
// In the trailers of a failed call: an ErrorReason's full name.
inline constexpr const char* kReasonKey = "tensord-reason";

// Begins the names of the operator's tensors, which are read-only and in no session.
inline constexpr std::string_view kSharedPrefix = "shared/";
inline bool IsShared(std::string_view name) { return name.starts_with(kSharedPrefix); }

// Begins the names of the tensors that belong to a client, and go when it does.
inline std::string TemporaryPrefix(const std::string& client) { return "~" + client + "."; }
inline bool IsTemporary(std::string_view name) { return name.starts_with('~'); }

// What gRPC lets a message have by default. An upload's may have that under any max-message-size.
inline constexpr size_t kGrpcDefaultLimit = 4 << 20;
// Of an upload or a download.
inline constexpr size_t kChunkBytes = 2 << 20;

}  // namespace tensord
