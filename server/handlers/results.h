// Where the results of Execute and Run go: into the reply, into the session, or both.
#pragma once

#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "server/handlers/call.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// Refuses options that cannot be met, whatever the results turn out to be.
absl::Status CheckOptions(const Call& call, const v1::Options& options);
absl::Status CheckResultCount(const v1::Options& options, size_t count);

// PlanOptions::views_above: only results that stay on the server may be views.
size_t ViewsAbove(const v1::Options& options);

class Results {
 public:
  // The options have been checked. Both arguments outlive this.
  Results(const Plan& plan, const v1::Options& options);

  std::span<const Destination> destinations() const { return destinations_; }

  // At least the size of the reply, known before anything is computed.
  double reply_size() const { return reply_size_; }
  // What the host needs for the reply, beyond the plan's own memory.
  size_t HostBytes(const Device& device) const;

  // Stores all that are to be stored, or none, and writes the reply's outputs.
  absl::Status Deliver(const Execution& execution, Device& device, Call& call,
                       bool committed) const;

 private:
  const Plan& plan_;
  const v1::Options& options_;
  std::vector<Destination> destinations_;
  double reply_size_ = 0;
};

}  // namespace tensord
