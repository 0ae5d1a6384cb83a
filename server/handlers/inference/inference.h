// One inference, whichever form of the protocol it came by.
#pragma once

#include <span>
#include <vector>

#include "inference/inference.pb.h"
#include "server/handlers/call.h"
#include "server/runtime/job.h"

namespace tensord {

// Matches a request's tensors to its model's, and runs that. Each form derives from it, to read
// the elements and to write the reply.
class Inference : public Caller {
 public:
  // Both outlive it.
  Inference(Call& call, const inference::ModelInferRequest& request)
      : call_(call), request_(request) {}

  // Once.
  Outcome<> Run();

 protected:
  Call& call() const { return call_; }
  const inference::ModelInferRequest& request() const { return request_; }

 private:
  // `input` and `output` are places in the request and in the reply.
  // Fails unless the input has as many elements as its type, before any memory is taken for them.
  virtual absl::Status CheckSize(int input, const TensorType& type) const = 0;
  virtual absl::Status ReadInput(int input, const TensorType& type, Buffer& elements) const = 0;
  // Lets go of the request's bytes.
  virtual void DropInputs() = 0;
  virtual ReplyCost CostOfOutput(int output, const TensorType& type) const = 0;
  // `head` lacks only the elements.
  virtual absl::Status Reply(const inference::ModelInferResponse& head,
                             std::span<const Tensor> outputs) = 0;

  absl::Status MatchInputs(const Model& model);
  // Returns their places in the model.
  absl::StatusOr<std::vector<size_t>> ChooseOutputs(const Model& model);

  absl::Status Check(size_t operand) const final;
  absl::Status Read(size_t operand, DType dtype, Buffer& elements) const final;
  void Drop() final;
  absl::StatusOr<ReplyCost> CostOfReply(std::span<const Plan::Output> outputs,
                                        std::span<const Destination> destinations) const final;

  Call& call_;
  const inference::ModelInferRequest& request_;
  // For each input of the model, its type and its place in the request.
  std::vector<Operand> operands_;
  std::vector<int> places_;
  inference::ModelInferResponse head_;
};

}  // namespace tensord
