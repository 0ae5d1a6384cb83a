// The gRPC transport: accepts calls, hands them to the Service, and answers health checks.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "server/settings.h"

namespace tensord {

class Service;

// Thread-safe. Destroying it cancels the calls that still run, and waits for them to end.
class RpcServer {
 public:
  // `on_device_lost` may be called on any thread, and more than once.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Settings& settings,
                                                          Service& service,
                                                          std::function<void()> on_device_lost);
  virtual ~RpcServer() = default;

  // With the port that was really bound.
  virtual std::string address() const = 0;

  // Turns health to NOT_SERVING and refuses new work.
  virtual void BeginDrain() = 0;

  // Calls whose reply has not been sent yet.
  virtual int running_calls() const = 0;

  // Whether a call has needed a worker since this was last asked.
  virtual bool TakeActivity() = 0;
};

}  // namespace tensord
