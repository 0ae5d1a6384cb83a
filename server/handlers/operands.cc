#include "server/handlers/operands.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "kernels/core/errors.h"
#include "proto/codec.h"
#include "server/runtime/transfer.h"

namespace tensord {

Outcome<Operands> Operands::Check(const Call& call, const Graph& graph, const WireOperands& wire,
                                  const Payloads* payloads) {
  if (wire.size() != std::ssize(graph.inputs)) {
    return Error(Reason::kMalformed, "the graph has {}, but {} came",
                 Counted(graph.inputs.size(), "input"), wire.size());
  }
  Operands operands(graph, wire, payloads);
  for (const v1::Operand& operand : wire) {
    const Outcome<> added = operands.Add(call, operand);
    if (added.failed()) return operands.AtInput(operands.types_.size(), *added.status());
    if (added.must_wait()) return added;
  }
  return operands;
}

Outcome<> Operands::Add(const Call& call, const v1::Operand& operand) {
  if (operand.has_tensor()) {
    ASSIGN_OR_RETURN(TensorType type, DecodeType(operand.tensor()));
    if (payloads_ != nullptr) RETURN_IF_ERROR(CheckContentSize(operand.tensor(), type, *payloads_));
    types_.push_back({std::move(type)});
  } else if (operand.has_scalar()) {
    ASSIGN_OR_RETURN(const Scalar scalar, Decode(operand.scalar()));
    types_.push_back({{scalar.default_dtype(), {}}, /*weak=*/true, scalar.IntegersThatHoldIt()});
  } else if (operand.has_name()) {
    ASSIGN_IF_DONE(Resident resident, call.FindResident(operand.name()));
    residents_.resize(types_.size());
    types_.push_back({.tensor = resident.type, .resident = true, .view = resident.view});
    residents_.push_back(std::move(resident));
  } else if (graph_->is_eager() && graph_->nodes[0].op->IsOptional(types_.size())) {
    types_.push_back({.absent = true});
  } else {
    return MissingOperand();
  }
  return absl::OkStatus();
}

bool Operands::any_on_a_gpu() const {
  return std::ranges::any_of(
      residents_, [](const Resident& x) { return x.device != nullptr && !x.device->is_host(); });
}

absl::StatusOr<Device*> Operands::ChooseDevice(std::string_view name, const Devices& devices) {
  ASSIGN_OR_RETURN(Device * device, devices.Find(name));
  const auto first = std::ranges::find_if(residents_, &Resident::device);
  if (name.empty() && first != residents_.end()) device = first->device;
  if (graph_->is_eager() && graph_->nodes[0].op->crosses_devices) {
    if (DeviceOf(0) != nullptr && DeviceOf(0) != device)
      types_[0] = {residents_[0].type};  // A copy.
    return device;
  }
  for (const std::string& target : graph_->target_devices) {
    ASSIGN_OR_RETURN(const Device* other, devices.Find(target));
    if (other == device) continue;
    return Error(
        Reason::kDeviceMismatch,
        "to_device: the graph runs on {}, and cannot move a tensor to {}; call that op by itself",
        device->name(), other->name());
  }
  for (size_t i = 0; i < residents_.size(); ++i) {
    if (DeviceOf(i) == nullptr || DeviceOf(i) == device) continue;
    const std::string other = name.empty()
                                  ? Quote(wire_->at(first - residents_.begin()).name()) + " is"
                                  : "the call is to run";
    return AtInput(
        i,
        Error(Reason::kDeviceMismatch, "{} is on {}, and {} on {}; move it with the op to_device",
              Quote(wire_->at(i).name()), DeviceOf(i)->name(), other, device->name()));
  }
  return device;
}

BytesByMemory Operands::MemoryFor(const Plan& plan, const Device& device,
                                  const Names& released) const {
  BytesByMemory bytes;
  const auto wire_count = static_cast<size_t>(wire_->size());
  for (size_t i = 0; i < types_.size(); ++i) {
    const size_t size = types_[i].tensor.bytes();
    if (i < wire_count && DeviceOf(i) == nullptr && !device.is_host()) bytes.Add(kHostMemory, size);
    if (DeviceOf(i) != nullptr && DeviceOf(i) != &device) {
      bytes.Add(kHostMemory, std::min(size, kStagingBytes));
      if (residents_[i].view) bytes.Add(DeviceOf(i)->memory(), size);
    }
  }
  if (residents_.empty()) return bytes.Add(device.memory(), plan.peak_bytes);

  const std::unordered_set<std::string_view> dying(released.begin(), released.end());
  std::vector<Tenure> tenures(types_.size(), Tenure::kOwned);
  for (size_t i = 0; i < residents_.size(); ++i) {
    if (DeviceOf(i) != &device) continue;
    const bool only_the_session_and_we = residents_[i].buffer.use_count() == 2;
    tenures[i] = only_the_session_and_we && dying.contains(wire_->at(i).name()) ? Tenure::kGiven
                                                                                : Tenure::kBorrowed;
  }
  return bytes.Add(device.memory(), PeakBytes(plan, tenures));
}

void Operands::AddComputed(TensorType type, BufferPtr buffer) {
  types_.push_back({std::move(type)});
  computed_.push_back(std::move(buffer));
}

size_t Operands::BytesToLoad(const Device& device) const {
  size_t bytes = 0;
  for (size_t i = 0; i < types_.size(); ++i) {
    if (DeviceOf(i) != &device) bytes += types_[i].tensor.bytes();
  }
  return bytes;
}

absl::Status Operands::CheckNumbers(const Plan& plan) const {
  absl::flat_hash_map<int, BufferPtr> scalars;  // By slot.
  for (const Plan::Input& input : plan.inputs) {
    if (std::cmp_greater_equal(input.index, wire_->size())) continue;
    const v1::Operand& operand = wire_->at(input.index);
    if (operand.has_scalar()) {
      ASSIGN_OR_RETURN(const Scalar scalar, Decode(operand.scalar()));
      ASSIGN_OR_RETURN(scalars[input.slot], Convert(scalar, *graph_, input));
    } else if (operand.tensor().has_values() && payloads_ != nullptr) {
      const absl::Status status = Decode(operand.tensor(), *payloads_).status();
      if (!status.ok()) return AtInput(input.index, status);
    }
  }
  for (const Plan::Step& step : plan.steps) {
    const auto scalar = step.check ? scalars.find(step.reads[0]) : scalars.end();
    if (scalar == scalars.end()) continue;
    const absl::Status status =
        step.check->Check(plan.slots[scalar->first].dtype, scalar->second->data());
    if (!status.ok()) return InContext(graph_->Describe(step.nodes[0]), status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Argument>> Operands::Load(const Site& site) && {
  std::vector<Argument> arguments;
  while (std::ssize(arguments) < wire_->size()) {
    absl::StatusOr<Argument> argument = Load(arguments.size(), site);
    if (!argument.ok()) return AtInput(arguments.size(), argument.status());
    arguments.push_back(*std::move(argument));
  }
  std::ranges::move(computed_, std::back_inserter(arguments));
  return arguments;
}

absl::StatusOr<Argument> Operands::Load(size_t index, const Site& site) {
  const v1::Operand& operand = wire_->at(index);
  if (operand.has_scalar()) return Decode(operand.scalar());
  if (types_[index].absent) return BufferPtr();
  if (operand.has_name()) return Move(std::move(residents_[index]), site);
  const TensorType& type = types_[index].tensor;
  ASSIGN_OR_RETURN(BufferPtr buffer, site.device.AllocateHost(type.bytes(), site.account));
  RETURN_IF_ERROR(DecodeContent(operand.tensor(), type.dtype, *payloads_, *buffer));
  return buffer;
}

absl::Status Operands::AtInput(size_t index, const absl::Status& status) const {
  const std::string input = fmt::format("input {}", Quote(graph_->inputs[index]));
  return InContext(graph_->is_eager() ? graph_->Describe(0) + ": " + input : input, status);
}

}  // namespace tensord
