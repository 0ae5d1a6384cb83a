// Health over plain HTTP, for a probe that has neither the server's name nor a client certificate.
#pragma once

#include <chrono>
#include <string>

#include <absl/status/status.h>

namespace tensord {

// `address` is the server's --metrics-listen.
absl::Status CheckHealthz(const std::string& address, std::chrono::milliseconds timeout);

}  // namespace tensord
