#include "kernels/graph/frame.h"

#include <cstring>
#include <utility>

#include "kernels/core/errors.h"

namespace tensord {

Frame::Frame(const Program& program, const Device& device, std::vector<Variable> inputs)
    : program_(program), device_(device), variables_(std::move(inputs)) {
  for (const Variable& variable : variables_) {
    if (const auto* tensor = std::get_if<Held>(&variable)) Count(*tensor, 1);
  }
  variables_.resize(program.variable_count);
}

void Frame::Count(const Held& tensor, int change) {
  // Only later segments need the counts.
  if (tensor.buffer == nullptr || is_last()) return;
  const int holders = holders_[tensor.buffer.get()] += change;
  if (holders == 0) holders_.erase(tensor.buffer.get());
  if (holders != (change > 0 ? 1 : 0) || tensor.home == Home::kSession) return;
  (tensor.buffer->on_host() ? bytes_on_host_ : bytes_on_gpu_) += change * tensor.buffer->size();
}

std::vector<InputType> Frame::Types() const {
  struct Sharing {
    size_t first_input;
    int last_uses = 0;
  };
  const std::vector<Program::Segment::Input>& inputs = segment().inputs;
  absl::flat_hash_map<const Buffer*, Sharing> sharing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = std::get_if<Held>(&variables_[inputs[i].variable]);
    if (tensor == nullptr || tensor->buffer == nullptr) continue;
    sharing.try_emplace(tensor->buffer.get(), Sharing{i}).first->second.last_uses +=
        inputs[i].is_last_use ? 1 : 0;
  }

  std::vector<InputType> types;
  types.reserve(inputs.size());
  for (const auto [index, is_last_use] : inputs) {
    const Variable& variable = variables_[index];
    if (const auto* scalar = std::get_if<Scalar>(&variable)) {
      types.emplace_back(ScalarInput(*scalar));
    } else if (const auto* extent = std::get_if<Extent>(&variable)) {
      types.emplace_back(*extent);
    } else {
      const Held& tensor = std::get<Held>(variable);
      TensorInput type = tensor;
      bool is_needed_later = !is_last_use;
      if (const Buffer* buffer = tensor.buffer.get()) {
        const auto [first_input, last_uses] = sharing.at(buffer);
        if (first_input != types.size()) type.same_buffer_as = first_input;
        is_needed_later = !is_last() && last_uses < holders_.at(buffer);
        if (type.home == Home::kHost && device_.is_host() && position_ > 0)
          type.home = Home::kDevice;
      }
      if (is_needed_later || (type.home == Home::kSession && !is_last())) {
        type.ownership = Ownership::kBorrowed;
      }
      types.emplace_back(std::move(type));
    }
  }
  return types;
}

absl::StatusOr<Slots> Frame::BindScalars(const Plan& plan) const {
  Slots slots(plan.slots.size());
  for (const Plan::Input& input : plan.inputs) {
    const auto* scalar = std::get_if<Scalar>(&variables_[segment().inputs[input.index].variable]);
    if (scalar == nullptr) continue;
    const BufferPtr& element = slots[input.slot] = Buffer::OnHeap(SizeOf(input.dtype));
    // Only a node can ask for a dtype other than the default, which always fits.
    if (const absl::Status status = scalar->Store(input.dtype, element->data()); !status.ok()) {
      return InContext(graph().nodes[input.node].Describe(), status);
    }
  }
  for (const auto& [slot, dtype, requirement, node] : plan.preconditions) {
    if (const absl::Status status = requirement.Check(dtype, slots[slot]->data()); !status.ok()) {
      return InContext(graph().nodes[node].Describe(), status);
    }
  }
  return slots;
}

void Frame::Load(size_t input, BufferPtr buffer) {
  Held& tensor = std::get<Held>(variables_[input]);
  tensor.buffer = std::move(buffer);
  Count(tensor, 1);
}

void Frame::BindTensors(const Plan& plan, Slots& slots) {
  for (const Plan::Input& input : plan.inputs) {
    if (const auto* tensor = std::get_if<Held>(&VariableOf(input.index))) {
      slots[input.slot] = tensor->buffer;
    }
  }
  for (const auto [variable, is_last_use] : segment().inputs) {
    auto* tensor = std::get_if<Held>(&variables_[variable]);
    if (tensor == nullptr || !is_last_use) continue;
    Count(*tensor, -1);
    tensor->buffer = nullptr;
  }
}

std::vector<Destination> Frame::Destinations() const {
  std::vector<Destination> destinations;
  for (const Graph::Output& output : graph().outputs) {
    const bool is_extent = output.use == Graph::Use::kExtent;
    destinations.push_back({.host = is_extent, .device = !is_extent});
  }
  return destinations;
}

void Frame::Advance(const Plan& plan, Execution execution) {
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Plan::Output& output = plan.outputs[i];
    auto& [on_host, on_device] = execution.outputs[i];
    Variable& variable = variables_[segment().outputs[i]];
    if (on_host != nullptr) {
      std::memcpy(&variable.emplace<Extent>().value, on_host->data(), sizeof(int64_t));
      continue;
    }
    Held tensor{{output.type, output.view, Home::kDevice}, std::move(on_device)};
    const Held* source = output.input ? std::get_if<Held>(&VariableOf(*output.input)) : nullptr;
    if (source != nullptr && source->home != Home::kHost) tensor.home = source->home;
    if (source != nullptr) tensor.ownership = source->ownership;
    Count(tensor, 1);
    variable = std::move(tensor);
  }
  ++position_;
}

}  // namespace tensord
