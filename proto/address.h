// The addresses of servers, as flags and clients take them.
#pragma once

#include <string_view>

namespace tensord {

inline constexpr std::string_view kUnixScheme = "unix:";

// Whether it is a Unix socket or on loopback, so that what is sent there stays on this machine.
bool IsLocal(std::string_view address);

}  // namespace tensord
