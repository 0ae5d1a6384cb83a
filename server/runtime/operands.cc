#include "server/runtime/operands.h"

#include <algorithm>
#include <utility>

#include "kernels/core/errors.h"
#include "server/runtime/transfer.h"

namespace tensord {

Outcome<Operands> Operands::Take(const Request& request, const Program& program,
                                 std::span<const Operand> given, std::string_view device) {
  RETURN_IF_ERROR(program.first().CheckInputCount(given.size()));
  if (request.session != nullptr && request.session->is_recovered()) {  // All at once.
    Names names;
    for (const Operand& operand : given) {
      if (const auto* name = std::get_if<std::string_view>(&operand)) names.push_back(*name);
    }
    RETURN_UNLESS_DONE(request.Restore(names));
  }
  Operands operands(program, given);
  for (size_t i = 0; i < given.size(); ++i) {
    const auto* name = std::get_if<std::string_view>(&given[i]);
    const auto* held = std::get_if<ResidentPtr>(&given[i]);
    if (name == nullptr && held == nullptr) continue;
    Outcome<Resident> found = held != nullptr ? **held : request.FindResident(*name);
    if (found.failed()) return program.first().AtInput(i, found.error());
    operands.residents_.resize(i + 1);
    ASSIGN_IF_DONE(operands.residents_[i], std::move(found));
    operands.use_a_gpu_ |= !operands.residents_[i].device->is_host();
  }
  RETURN_IF_ERROR(operands.ChooseDevice(device, request.runtime.devices));
  operands.use_a_gpu_ |= !operands.device_->is_host();
  return operands;
}

absl::Status Operands::ChooseDevice(std::string_view name, const Devices& devices) {
  const std::set<std::string>& targets = program_->target_devices;
  const auto must_stay = [&](size_t i) {
    return DeviceOf(i) != nullptr && !program_->moved_inputs.contains(i);
  };
  size_t first = 0;
  while (first < residents_.size() && !must_stay(first)) ++first;
  if (!name.empty() || residents_.empty() || (first == residents_.size() && !targets.empty())) {
    ASSIGN_OR_RETURN(device_,
                     devices.Find(name.empty() && !targets.empty() ? *targets.begin() : name));
  } else {
    device_ = residents_[std::min(first, residents_.size() - 1)].device;
  }

  for (const std::string& target : targets) {
    ASSIGN_OR_RETURN(const Device* other, devices.Find(target));
    if (other == device_) continue;
    return Error(
        Reason::kDeviceMismatch,
        "to_device: the graph runs on {}, and cannot move a tensor to {}; call that op by itself",
        device_->name(), other->name());
  }
  const auto name_of = [&](size_t i) {
    const auto* name = std::get_if<std::string_view>(&given_[i]);
    return name != nullptr ? Quote(*name) : "it";
  };
  for (size_t i = first; i < residents_.size(); ++i) {
    if (!must_stay(i) || DeviceOf(i) == device_) continue;
    return program_->first().AtInput(
        i,
        Error(Reason::kDeviceMismatch, "{} is on {}, and {} on {}; move it with the op to_device",
              name_of(i), DeviceOf(i)->name(),
              name.empty() ? name_of(first) + " is" : "the call is to run", device_->name()));
  }
  return absl::OkStatus();
}

std::vector<Frame::Variable> Operands::Donate(const Session* session, const Names& released,
                                              const Names& replaced) {
  Session::Donations donations;
  if (session != nullptr) donations = session->FindDonations(residents_, released, replaced);
  std::vector<Frame::Variable> variables;
  variables.reserve(given_.size());
  for (size_t i = 0; i < given_.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&given_[i])) {
      variables.emplace_back(*scalar);
    } else if (const TensorType* type = TypeToLoad(i)) {
      variables.emplace_back(Frame::Held{{*type, {}, DeviceOf(i) ? Home::kDevice : Home::kHost}});
    } else {
      Resident& tensor = residents_[i];
      const auto donation = donations.find(tensor.buffer.get());
      const Ownership ownership =
          donation != donations.end() ? donation->second : Ownership::kBorrowed;
      variables.emplace_back(
          Frame::Held{{std::move(tensor.type), std::move(tensor.view), Home::kSession, ownership},
                      std::move(tensor.buffer)});
    }
  }
  return variables;
}

const TensorType* Operands::TypeToLoad(size_t index) const {
  if (DeviceOf(index) == nullptr) return std::get_if<TensorType>(&given_[index]);
  return DeviceOf(index) != device_ ? &residents_[index].type : nullptr;
}

size_t Operands::BytesToLoad() const {
  size_t bytes = 0;
  for (size_t i = 0; i < given_.size(); ++i) {
    if (const TensorType* type = TypeToLoad(i)) bytes += type->bytes();
  }
  return bytes;
}

BytesByMemory Operands::MemoryToLoad() const {
  BytesByMemory memory;
  for (size_t i = 0; i < given_.size(); ++i) {
    const TensorType* type = TypeToLoad(i);
    if (type == nullptr) continue;
    const size_t size = type->bytes();
    if (DeviceOf(i) != nullptr) {
      memory.Add(device_->memory(), size).Add(kHostMemory, std::min(size, kStagingBytes));
      if (residents_[i].view) memory.Add(DeviceOf(i)->memory(), size);
    } else if (!device_->is_host()) {
      memory.Add(kHostMemory, size);
    }
  }
  return memory;
}

absl::Status Operands::CheckContents(const Contents& contents) const {
  for (size_t i = 0; i < given_.size(); ++i) {
    if (!std::holds_alternative<TensorType>(given_[i])) continue;
    RETURN_IF_ERROR(program_->first().AtInput(i, contents.Check(i)));
  }
  return absl::OkStatus();
}

absl::Status Operands::Load(const Contents& contents, const RunContext& context, Frame& frame) {
  for (size_t i = 0; i < given_.size(); ++i) {
    if (TypeToLoad(i) == nullptr) continue;
    absl::StatusOr<BufferPtr> buffer = Load(i, contents, context);
    if (!buffer.ok()) return program_->first().AtInput(i, buffer.status());
    frame.Load(i, *std::move(buffer));
  }
  return absl::OkStatus();
}

absl::StatusOr<BufferPtr> Operands::Load(size_t index, const Contents& contents,
                                         const RunContext& context) {
  if (DeviceOf(index) != nullptr) return Move(std::move(residents_[index]), context);
  const auto& type = std::get<TensorType>(given_[index]);
  ASSIGN_OR_RETURN(BufferPtr buffer, device_->AllocateHost(type.bytes(), context.account));
  RETURN_IF_ERROR(contents.Read(index, type.dtype, *buffer));
  return buffer;
}

}  // namespace tensord
