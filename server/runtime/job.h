// Runs a program for a request: plans it, admits it, executes it and stores its results. Every op
// and every graph goes this way, whatever protocol it came by.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "kernels/graph/program.h"
#include "server/runtime/operands.h"
#include "server/runtime/request.h"

namespace tensord {

struct JobOptions {
  // Empty to let the operands choose.
  std::string_view device;
  // Empty, or a name for each result. One whose name is empty is not stored.
  Names store_as;
  // A stored result of up to this many bytes is returned as well.
  size_t inline_limit = 0;
  Names release;
  bool profiles = false;
  // Whether the stored results are to outlive a crash, and then with the request's number, or 0.
  bool is_durable = false;
  uint64_t sequence = 0;
  // For a part of a job, in place of `store_as`: where each result is wanted.
  std::optional<std::span<const Destination>> kept;
};

// What a job needs of the protocol that it came by.
class Caller : public Contents {
 public:
  struct ReplyCost {
    // At least the reply's size.
    size_t bytes;
    // What the host needs to write it, beside the results.
    size_t scratch_bytes;
  };

  // Fails if there can be no such reply. A result is returned if it is wanted on the host.
  virtual absl::StatusOr<ReplyCost> CostOfReply(
      std::span<const Plan::Output> outputs, std::span<const Destination> destinations) const = 0;
};

struct Job {
  const Program& program;
  // Tells the program from all others of the tenant. If it is empty, no plan is cached.
  std::string_view key;
  std::span<const Operand> operands;
  const JobOptions& options;
  Caller& caller;
};

struct TimedStep {
  std::string_view primitive;
  // The program's, which outlives it.
  std::vector<const Graph::Node*> nodes;
  std::chrono::nanoseconds computed;
};

struct JobResults {
  // Its outputs give the types.
  std::shared_ptr<const Plan> plan;
  // By output. Null for one that is only stored.
  std::vector<BufferPtr> returned;
  // By output, if the options ask for that.
  std::vector<Resident> kept;
  const Device* device = nullptr;
  std::chrono::nanoseconds planned{};
  std::chrono::nanoseconds computed{};
  // Only if it profiles.
  std::vector<TimedStep> steps;
  // If the program calls models: the one that ran in its place, which has the steps' nodes.
  std::shared_ptr<const Program> traced;
};

// Until its last segment is admitted, a job has no effects. Then it releases what it is to, and it
// stores all its results or none. If it fails, the tensors that those would replace are intact.
Outcome<JobResults> RunJob(const Request& request, const Job& job);

}  // namespace tensord
