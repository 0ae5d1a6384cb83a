#include "server/handlers/describe.h"

#include <string>

#include "proto/codec.h"
#include "server/flags.h"
#include "server/handlers/handlers.h"

namespace tensord {
namespace {

void Describe(const Parameter& parameter, v1::SlotInfo& info) {
  info.set_name(std::string(parameter.name));
  info.set_optional(parameter.optional);
  info.set_variadic(parameter.variadic);
}

}  // namespace

Outcome<> handlers::ListOps(Call& call) {
  v1::ListOpsRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  v1::ListOpsResponse response;
  for (const Op& op : AllOps()) {
    v1::OpInfo& info = *response.add_ops();
    info.set_name(std::string(op.name));
    info.set_summary(std::string(op.summary));
    for (const Parameter& input : op.inputs) Describe(input, *info.add_inputs());
    for (const Parameter& output : op.outputs) Describe(output, *info.add_outputs());
    for (const AttributeSpec& spec : op.attributes) {
      v1::AttributeInfo& attribute = *info.add_attributes();
      attribute.set_name(std::string(spec.name));
      attribute.set_type(static_cast<v1::AttributeType>(static_cast<int>(spec.type) + 1));
      attribute.set_required(spec.required);
      if (spec.fallback) *attribute.mutable_default_value() = Encode(*spec.fallback);
    }
    for (const DType dtype : kAllDTypes) {
      if (Contains(op.dtypes, dtype)) info.add_dtypes(Encode(dtype));
    }
  }
  return call.Reply(response);
}

Outcome<> handlers::GetServerInfo(Call& call) {
  v1::GetServerInfoRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  const Runtime& runtime = call.runtime;
  const Admission::Usage usage = runtime.admission.Snapshot();
  v1::GetServerInfoResponse response;
  response.set_version(TENSORD_VERSION);
  for (const auto& device : runtime.devices.all()) {
    const MemoryUsage& memory = usage.memories[device->memory()];
    v1::DeviceInfo& info = *response.add_devices();
    info.set_name(device->name());
    info.set_description(device->description());
    info.set_memory_limit(memory.limit);
    info.set_memory_share(memory.share);
    info.set_memory_used(memory.used - memory.cached);
  }
  response.set_default_device(runtime.devices.preferred().name());
  response.set_durable(runtime.sessions.are_durable());
  const std::map<std::string, uint64_t> limits = LimitsByFlag(runtime.settings);
  response.mutable_limits()->insert(limits.begin(), limits.end());
  return call.Reply(response);
}

v1::ResidentTensor Describe(const std::string& name, const Resident& tensor) {
  v1::ResidentTensor described;
  described.set_name(name);
  *described.mutable_tensor() = Encode(tensor.type);
  described.set_device(tensor.device->name());
  described.set_durable(tensor.is_durable);
  return described;
}

v1::Step Describe(std::string_view primitive, std::span<const Graph::Node* const> nodes) {
  v1::Step step;
  step.set_primitive(std::string(primitive));
  for (const Graph::Node* node : nodes) {
    step.add_ops(std::string(node->op->name));
    step.add_nodes(static_cast<uint32_t>(node->position));
  }
  return step;
}

v1::ExplainResponse Describe(const Explanation& explanation) {
  v1::ExplainResponse response;
  for (const TensorType& type : explanation.outputs) *response.add_outputs() = Encode(type);
  response.set_partial(explanation.is_partial());
  if (!explanation.plan) return response;
  const Graph& graph = explanation.program.first();
  for (const Plan::Step& step : explanation.plan->steps) {
    std::vector<const Graph::Node*> nodes;
    for (const int node : step.nodes) nodes.push_back(&graph.nodes[node]);
    *response.add_steps() = Describe(step.executable->kernel().traits().name, nodes);
  }
  response.set_peak_bytes(explanation.plan->peak_bytes);
  response.set_dot(ToDot(graph, *explanation.plan));
  return response;
}

}  // namespace tensord
