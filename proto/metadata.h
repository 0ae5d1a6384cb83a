// The call metadata that the protocol defines.
#pragma once

namespace tensord {

// In the trailers of a failed call: an ErrorReason's full name.
inline constexpr const char* kReasonKey = "tensord-reason";

}  // namespace tensord
