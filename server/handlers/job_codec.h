// The operands and options of a job from its request, and its results into the reply.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/handlers/call.h"
#include "server/runtime/job.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {

// One for each of a graph's inputs.
using WireOperands = std::vector<const v1::Operand*>;

WireOperands AllOf(const google::protobuf::RepeatedPtrField<v1::Operand>& operands);

// Without `payloads`, tensors need no content and may have unknown extents. `graph` only gives the
// names for errors. The result refers to `wire`.
Outcome<std::vector<Operand>> DecodeOperands(const Call& call, const Graph& graph,
                                             const WireOperands& wire, const Payloads* payloads);

// The result refers to `options`.
absl::StatusOr<JobOptions> DecodeOptions(const v1::Options& options);

class GrpcCaller final : public Caller {
 public:
  // `call` and `operands` outlive it.
  GrpcCaller(Call& call, Payloads payloads, const WireOperands& operands, v1::Encoding encoding)
      : call_(call), payloads_(std::move(payloads)), operands_(operands), encoding_(encoding) {}

  absl::Status Check(size_t operand) const override;
  absl::Status Read(size_t operand, DType dtype, Buffer& elements) const override;
  void Drop() override;
  absl::StatusOr<ReplyCost> CostOfReply(std::span<const Plan::Output> outputs,
                                        std::span<const Destination> destinations) const override;

  // A RunResponse, which without an id is an ExecuteResponse too.
  void Reply(const JobResults& results, const std::string& graph_id);

 private:
  Call& call_;
  Payloads payloads_;
  const WireOperands& operands_;
  v1::Encoding encoding_;
};

}  // namespace tensord
