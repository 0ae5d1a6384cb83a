// What each call does, from the request's bytes to the reply's. It knows nothing of threads or
// queues.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/support/byte_buffer.h>

#include "kernels/core/lru_cache.h"
#include "server/devices.h"
#include "server/settings.h"

namespace tensord {

struct Graph;
struct Plan;

struct Call {
  // A handler may clear it once the work is sure to start.
  grpc::ByteBuffer request;
  std::stop_token stop;
  // A call is first tried on the polling thread, where a hop to a worker would cost more than the
  // work. A handler that finds more than microseconds of it there answers NeedsWorker, and is
  // called again on a worker.
  bool on_worker = false;
  std::chrono::nanoseconds queued{};
};

bool NeedsWorker(const absl::Status& status);

// Thread-safe.
class Service {
 public:
  using Reply = absl::StatusOr<grpc::ByteBuffer>;

  Service(const Settings& settings, const Devices& devices);

  Reply Execute(Call& call);
  Reply Run(Call& call);
  Reply Explain(Call& call);
  Reply ListOps(Call& call);
  Reply GetServerInfo(Call& call);

 private:
  struct Job;

  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(const Call& call, Job& job);
  Reply Compute(Call& call, Job job);

  const Settings& settings_;
  const Devices& devices_;
  LruCache<const Graph> graphs_;  // By id.
  LruCache<const Plan> plans_;    // By graph id or eager op, device and input types.
};

}  // namespace tensord
