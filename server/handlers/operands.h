// The operands of a request: checked first, and copied only once the request is sure to run.
#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "kernels/graph/execute.h"
#include "server/handlers/call.h"
#include "tensord/v1/graph.pb.h"

namespace tensord {

using WireOperands = google::protobuf::RepeatedPtrField<v1::Operand>;

class Operands {
 public:
  // Takes hold of the resident ones. Without `payloads`, tensors need no content. The arguments
  // outlive the result.
  static Outcome<Operands> Check(const Call& call, const Graph& graph, const WireOperands& wire,
                                 const Payloads* payloads);

  const std::vector<InputType>& types() const { return types_; }

  // One more, which the first plan of an op that measures has left on the device.
  void AddComputed(TensorType type, BufferPtr buffer);

  bool any_on_a_gpu() const;

  // The one that is named, else the resident operands', else the server's default.
  absl::StatusOr<Device*> ChooseDevice(std::string_view name, const Devices& devices);

  // What the run and its operands take. A resident operand in `released` may be written over.
  BytesByMemory MemoryFor(const Plan& plan, const Device& device, const Names& released) const;
  // How much Load copies.
  size_t BytesToLoad(const Device& device) const;

  // Fails if a scalar, or a number in a tensor's `values`, does not fit its dtype, or if
  // the run would refuse a scalar.
  absl::Status CheckNumbers(const Plan& plan) const;

  // Brings the tensors to where the device can read them.
  absl::StatusOr<std::vector<Argument>> Load(const Site& site) &&;

 private:
  Operands(const Graph& graph, const WireOperands& wire, const Payloads* payloads)
      : graph_(&graph), wire_(&wire), payloads_(payloads) {}

  Outcome<> Add(const Call& call, const v1::Operand& operand);
  absl::StatusOr<Argument> Load(size_t index, const Site& site);
  // Null unless it is resident.
  const Device* DeviceOf(size_t index) const {
    return index < residents_.size() ? residents_[index].device : nullptr;
  }
  absl::Status AtInput(size_t index, const absl::Status& status) const;

  const Graph* graph_;
  const WireOperands* wire_;
  const Payloads* payloads_;
  std::vector<InputType> types_;
  std::vector<Resident> residents_;  // By index, as far as the last resident one.
  std::vector<BufferPtr> computed_;
};

}  // namespace tensord
