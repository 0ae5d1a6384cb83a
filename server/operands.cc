#include "server/operands.h"

#include "kernels/core/errors.h"
#include "proto/codec.h"

namespace tensord {
namespace {

absl::StatusOr<InputType> CheckOperand(const v1::Operand& operand, const Payloads* payloads) {
  if (operand.has_tensor()) {
    ASSIGN_OR_RETURN(TensorType type, DecodeType(operand.tensor()));
    if (payloads != nullptr) RETURN_IF_ERROR(CheckContentSize(operand.tensor(), type, *payloads));
    return InputType{std::move(type)};
  }
  if (operand.has_scalar()) {
    ASSIGN_OR_RETURN(const Scalar scalar, Decode(operand.scalar()));
    return InputType{{scalar.default_dtype(), {}}, /*weak=*/true};
  }
  if (operand.has_name()) return NoSessionError("the name " + Quote(operand.name()));
  return Error(Reason::kMalformed, "it has no tensor or scalar, and is not optional");
}

absl::StatusOr<Argument> LoadOperand(const v1::Operand& operand, const TensorType& type,
                                     const Payloads& payloads, Device* device) {
  if (operand.has_scalar()) return Decode(operand.scalar());
  if (device == nullptr) return BufferPtr();
  ASSIGN_OR_RETURN(BufferPtr buffer, device->AllocateHost(type.bytes()));
  RETURN_IF_ERROR(DecodeContent(operand.tensor(), type.dtype, payloads, *buffer));
  return buffer;
}

absl::Status AtInput(const Graph& graph, size_t index, const absl::Status& status) {
  const std::string input = fmt::format("input {}", Quote(graph.inputs[index]));
  return InContext(graph.is_eager() ? graph.Describe(0) + ": " + input : input, status);
}

}  // namespace

absl::StatusOr<std::vector<InputType>> CheckOperands(const Graph& graph,
                                                     const WireOperands& operands,
                                                     const Payloads* payloads) {
  if (operands.size() != std::ssize(graph.inputs)) {
    return Error(Reason::kMalformed, "the graph has {}, but {} came",
                 Counted(graph.inputs.size(), "input"), operands.size());
  }
  std::vector<InputType> types;
  for (const v1::Operand& operand : operands) {
    absl::StatusOr<InputType> type = CheckOperand(operand, payloads);
    if (!type.ok()) return AtInput(graph, types.size(), type.status());
    types.push_back(*std::move(type));
  }
  return types;
}

absl::StatusOr<std::vector<Argument>> LoadOperands(const Graph& graph, const WireOperands& operands,
                                                   std::span<const InputType> types,
                                                   const Payloads& payloads, Device* device) {
  std::vector<Argument> arguments;
  for (const v1::Operand& operand : operands) {
    const size_t index = arguments.size();
    absl::StatusOr<Argument> argument = LoadOperand(operand, types[index].tensor, payloads, device);
    if (!argument.ok()) return AtInput(graph, index, argument.status());
    arguments.push_back(*std::move(argument));
  }
  return arguments;
}

absl::Status NoSessionError(std::string_view what) {
  return Error(Reason::kSessionNotFound,
               "{} needs a session of resident tensors, and this server keeps none", what);
}

}  // namespace tensord
