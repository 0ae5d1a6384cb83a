// The transport: listens, accepts calls over gRPC and REST, and answers health checks.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "server/settings.h"

namespace tensord {

class Auth;
class Metrics;
struct Runtime;

// Thread-safe. Destroying it cancels the calls that still run, and waits for them to end.
class RpcServer {
 public:
  // All of them outlive the server.
  struct Parts {
    Runtime& runtime;
    const Auth& auth;
    // Null if nobody will ask.
    Metrics* metrics;
    // May be called on any thread, and more than once.
    std::function<void()> on_device_lost;
  };

  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Parts& parts);
  virtual ~RpcServer() = default;

  // With the port that was really bound.
  virtual std::string address() const = 0;
  // Empty without --http-listen.
  virtual std::string http_address() const = 0;

  // Turns health to NOT_SERVING and refuses new work.
  virtual void BeginDrain() = 0;
  // Whether a new client's call could succeed.
  virtual bool is_serving() const = 0;

  // `now` is Uptime's.
  virtual void ExpireStalledCalls(Clock::time_point now) = 0;

  // Calls whose reply has not been sent yet.
  virtual int running_calls() const = 0;

  // Whether a call has needed a worker since this was last asked.
  virtual bool TakeActivity() = 0;
};

}  // namespace tensord
