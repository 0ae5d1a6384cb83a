#include "server/handlers/inference/inference.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "server/handlers/inference/metadata.h"
#include "server/handlers/models.h"
#include "server/runtime/models/calls.h"

namespace tensord {
namespace {

using inference::InferParameter;

// Some clients send such a value for a feature that they do not use.
bool IsOff(const InferParameter& value) {
  return value.parameter_choice_case() != InferParameter::PARAMETER_CHOICE_NOT_SET &&
         !value.bool_param() && value.int64_param() == 0 && value.uint64_param() == 0 &&
         value.double_param() == 0 && value.string_param().empty();
}

// Refuses those that would change the results. The rest, such as `priority`, mean nothing here.
template <class Message>
absl::Status CheckParameters(const Message& message) {
  for (const char* name : {"sequence_id", "sequence_start", "sequence_end", "shared_memory_region",
                           "shared_memory_byte_size", "shared_memory_offset", "classification"}) {
    const auto found = message.parameters().find(name);
    if (found == message.parameters().end() || IsOff(found->second)) continue;
    return Error(Reason::kValue, "the parameter {} is not supported", name);
  }
  return absl::OkStatus();
}

// `kind` is "input" or "output".
absl::StatusOr<size_t> FindPort(const std::vector<Model::Port>& ports, const std::string& name,
                                const char* kind) {
  const auto found = std::ranges::find(ports, name, &Model::Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Model::Port& port : ports) names.push_back(Quote(port.name));
  return Error(Reason::kMalformed, "there is no {} {}; there are: {}", kind, Quote(name),
               fmt::to_string(fmt::join(names, ", ")));
}

absl::StatusOr<TensorType> TypeOf(const inference::ModelInferRequest::InferInputTensor& input) {
  RETURN_IF_ERROR(CheckParameters(input));
  ASSIGN_OR_RETURN(const DType dtype, DecodeDatatype(input.datatype()));
  TensorType type{dtype, {input.shape().begin(), input.shape().end()}};
  RETURN_IF_ERROR(CheckShape(type.shape));
  return type;
}

}  // namespace

Outcome<> Inference::Run() {
  const ModelName name{request_.model_name(), request_.model_version()};
  ASSIGN_OR_RETURN(const ModelSet::Found found, FindModel(call_.Models(), name));
  RETURN_IF_ERROR(CheckParameters(request_));
  const std::string reference = name.reference();
  RETURN_IF_ERROR(InContext(DescribeModel(reference), MatchInputs(found.model)));
  const absl::StatusOr<std::vector<size_t>> chosen = ChooseOutputs(found.model);
  RETURN_IF_ERROR(InContext(DescribeModel(reference), chosen.status()));
  head_.set_model_name(name.name);
  head_.set_model_version(std::to_string(found.version));
  head_.set_id(request_.id());

  // What only the other outputs need is then not computed.
  Graph graph = GraphOfCall(reference, found.model);
  const std::vector<Graph::Output> all = std::exchange(graph.outputs, {});
  for (const size_t output : *chosen) graph.outputs.push_back(all[output]);
  // No reference has two slashes.
  const std::string key = fmt::format("{}//{}", KeyOfModel(reference), fmt::join(*chosen, " "));
  ASSIGN_IF_DONE(const JobResults results,
                 RunJob(call_, {Program(std::move(graph)), key, operands_, {}, *this}));

  std::vector<Tensor> outputs;
  for (int i = 0; i < head_.outputs_size(); ++i) {
    const Tensor& output = outputs.emplace_back(results.plan->outputs[i].type, results.returned[i]);
    head_.mutable_outputs(i)->mutable_shape()->Add(output.shape().begin(), output.shape().end());
  }
  return Reply(head_, outputs);
}

absl::Status Inference::MatchInputs(const Model& model) {
  constexpr int kMissing = -1;
  places_.assign(model.inputs.size(), kMissing);
  operands_.resize(model.inputs.size());
  for (int place = 0; place < request_.inputs_size(); ++place) {
    const auto& input = request_.inputs(place);
    const auto at_input = [&](const absl::Status& status) {
      return status.ok() ? status : InContext("input " + Quote(input.name()), status);
    };
    ASSIGN_OR_RETURN(const size_t port, FindPort(model.inputs, input.name(), "input"));
    if (std::exchange(places_[port], place) != kMissing) {
      return Error(Reason::kMalformed, "input {} is given twice", Quote(input.name()));
    }
    absl::StatusOr<TensorType> type = TypeOf(input);
    RETURN_IF_ERROR(at_input(type.status()));
    RETURN_IF_ERROR(model.CheckInput(port, *type));
    RETURN_IF_ERROR(at_input(CheckSize(place, *type)));
    operands_[port] = *std::move(type);
  }
  const auto missing = std::ranges::find(places_, kMissing);
  if (missing == places_.end()) return absl::OkStatus();
  const Model::Port& port = model.inputs[missing - places_.begin()];
  return Error(Reason::kMalformed, "input {}, which is {}, is missing", Quote(port.name),
               ToString(port));
}

absl::StatusOr<std::vector<size_t>> Inference::ChooseOutputs(const Model& model) {
  std::vector<size_t> chosen(request_.outputs().empty() ? model.outputs.size() : 0);
  std::iota(chosen.begin(), chosen.end(), 0);
  for (const auto& output : request_.outputs()) {
    ASSIGN_OR_RETURN(const size_t port, FindPort(model.outputs, output.name(), "output"));
    if (std::ranges::count(chosen, port) > 0) {
      return Error(Reason::kMalformed, "output {} is asked for twice", Quote(output.name()));
    }
    RETURN_IF_ERROR(InContext("output " + Quote(output.name()), CheckParameters(output)));
    chosen.push_back(port);
  }
  for (const size_t port : chosen) {
    auto& output = *head_.add_outputs();
    output.set_name(model.outputs[port].name);
    ASSIGN_OR_RETURN(*output.mutable_datatype(), EncodeDatatype(model.outputs[port].dtype));
  }
  return chosen;
}

absl::Status Inference::Check(size_t operand) const {
  const auto& type = std::get<TensorType>(operands_[operand]);
  return Read(operand, type.dtype, *Buffer::OnHeap(type.bytes()));
}

absl::Status Inference::Read(size_t operand, DType dtype, Buffer& elements) const {
  RETURN_IF_ERROR(ReadInput(places_[operand], std::get<TensorType>(operands_[operand]), elements));
  if (dtype == DType::kBool) NormalizeBools(elements);
  return absl::OkStatus();
}

void Inference::Drop() {
  if (call_.request_bytes.Length() <= kQuickBytes) return;
  DropInputs();
  call_.request_bytes.Clear();
  call_.ticket->DropRequest();
}

absl::StatusOr<Caller::ReplyCost> Inference::CostOfReply(
    std::span<const Plan::Output> outputs, std::span<const Destination> /*destinations*/) const {
  // Enough for either form.
  constexpr size_t kBytesPerTensor = 128;
  constexpr size_t kBytesPerExtent = 20;
  const size_t limit = call_.runtime.settings.max_message_size;
  ReplyCost cost{head_.ByteSizeLong() + kBytesPerTensor, 0};
  for (int i = 0; i < head_.outputs_size(); ++i) {
    const TensorType& type = outputs[i].type;
    const ReplyCost more = CostOfOutput(i, type);
    cost.bytes += kBytesPerTensor + kBytesPerExtent * type.shape.size() + more.bytes;
    cost.scratch_bytes += more.scratch_bytes;
    if (cost.bytes <= limit) continue;
    return Error(Reason::kLimit,
                 "a reply with output {}, which is {}, would have up to {} bytes, and "
                 "max-message-size is {}",
                 Quote(head_.outputs(i).name()), ToString(type), cost.bytes, limit);
  }
  return cost;
}

}  // namespace tensord
