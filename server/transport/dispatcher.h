// Sees each call through, whichever service and transport it is of: who is calling, when its
// request is read, where its handler runs, and when the reply is written.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include <absl/functional/function_ref.h>

#include "kernels/core/mutex.h"
#include "server/handlers/call.h"
#include "server/transport/connections.h"
#include "server/transport/intake.h"
#include "server/transport/rpc.h"
#include "server/transport/rpc_server.h"
#include "server/transport/stalls.h"
#include "server/transport/time_limits.h"
#include "server/transport/workers.h"

namespace tensord {

// Thread-safe. It outlives its coroutines.
class Dispatcher {
 public:
  using Handler = absl::FunctionRef<Outcome<>(Call&)>;
  using Flow = Task<absl::Status>;

  // Of a gRPC service.
  struct Method {
    const char* name;
    // If it has one request and one reply.
    Outcome<> (*handler)(Call&) = nullptr;
    // If not.
    Flow (Dispatcher::*flow)(const std::shared_ptr<Rpc>&, Call&) = nullptr;
  };

  static std::span<const Method> TensorMethods();
  static std::span<const Method> InferenceMethods();

  Dispatcher(RpcServer::Parts parts, Connections& connections, Stalls& stalls,
             std::stop_source draining);

  Task<> Serve(std::shared_ptr<Rpc> rpc, const Method& method);
  // For a call with one request and one reply. `method` is a string that lives for good.
  Task<> Serve(std::shared_ptr<Exchange> exchange, const char* method, Handler handler);

  int running() const { return running_; }
  bool TakeActivity() { return activity_.exchange(false); }

 private:
  Task<> ServeStream(std::shared_ptr<Rpc> rpc, const Method& method);

  // Each finishes the call, and returns the status that it ended with.
  Flow Stream(const std::shared_ptr<Rpc>& rpc, Call& call);
  Flow Upload(const std::shared_ptr<Rpc>& rpc, Call& call);
  Flow Download(const std::shared_ptr<Rpc>& rpc, Call& call);
  Flow Conclude(Exchange& exchange, Call& call, absl::Status status);

  absl::Status Identify(Exchange& exchange, Call& call) const;
  absl::StatusOr<std::shared_ptr<void>> CountStream(const std::string& tenant);
  Task<bool> ReadInTime(Rpc& rpc, Call& call);
  Flow ReadOnlyRequest(Exchange& exchange, Call& call);
  Flow Handle(Exchange& exchange, Call& call, Handler handler);
  Flow WaitForTurn(Exchange& exchange, Ticket& ticket, Clock::time_point deadline);
  Outcome<> TryOnWorker(Exchange& exchange, Call& call, Handler handler);
  Outcome<> Try(Call& call, Handler handler);
  grpc::ByteBuffer TakeReply(Call& call) const;
  Task<bool> Send(Rpc& rpc, Call& call, Resume resume = Resume::kOnPoller);
  void Record(const char* method, const Exchange& exchange, const Call& call,
              const absl::Status& outcome, Clock::time_point start);

  RpcServer::Parts parts_;
  const Settings& settings_;
  Connections& connections_;
  Stalls& stalls_;
  std::stop_source draining_;
  Intake intake_;
  TimeLimits time_limits_;
  std::atomic<int> running_ = 0;
  std::atomic<bool> activity_ = false;
  Mutex mutex_;
  std::map<std::string, size_t> streams_ ABSL_GUARDED_BY(mutex_);  // By tenant.
  Workers workers_;
};

}  // namespace tensord
