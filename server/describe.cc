#include "server/describe.h"

#include <string>

#include "proto/codec.h"

namespace tensord {

v1::ListOpsResponse DescribeOps() {
  v1::ListOpsResponse response;
  for (const Op& op : AllOps()) {
    v1::OpInfo& info = *response.add_ops();
    info.set_name(std::string(op.name));
    info.set_summary(std::string(op.summary));
    for (const std::string_view input : op.inputs) info.add_inputs()->set_name(std::string(input));
    info.add_outputs()->set_name("out");
    for (const AttributeSpec& spec : op.attributes) {
      v1::AttributeInfo& attribute = *info.add_attributes();
      attribute.set_name(std::string(spec.name));
      attribute.set_type(static_cast<v1::AttributeType>(static_cast<int>(spec.type) + 1));
      attribute.set_required(spec.required);
    }
    for (const DType dtype : op.dtypes) info.add_dtypes(Encode(dtype));
  }
  return response;
}

v1::GetServerInfoResponse DescribeServer(const Settings& settings, const Devices& devices) {
  v1::GetServerInfoResponse response;
  response.set_version(TENSORD_VERSION);
  for (const auto& device : devices.all()) {
    v1::DeviceInfo& info = *response.add_devices();
    info.set_name(device->name());
    info.set_description(device->description());
    info.set_memory_limit(device->memory().limit());
    info.set_memory_used(device->memory().used());
  }
  response.set_default_device(devices.preferred().name());
  auto& limits = *response.mutable_limits();
  limits["cache-size"] = settings.cache_size;
  limits["max-message-size"] = settings.max_message_size;
  limits["memory-limit"] = devices.all().front()->memory().limit();
  limits["threads"] = settings.threads;
  limits["workers"] = settings.workers;
  return response;
}

v1::ExplainResponse DescribePlan(const Graph& graph, const Plan& plan) {
  v1::ExplainResponse response;
  for (const Output& output : plan.outputs) *response.add_outputs() = Encode(output.type);
  for (const Plan::Step& step : plan.steps) {
    v1::Step& described = *response.add_steps();
    described.set_primitive("map");
    for (const int node : step.nodes) described.add_ops(std::string(graph.nodes[node].op->name));
  }
  response.set_peak_bytes(plan.peak_bytes);
  response.set_dot(ToDot(graph, plan));
  return response;
}

}  // namespace tensord
