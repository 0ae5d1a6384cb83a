#include "server/handlers/models.h"

#include <vector>

#include "proto/codec.h"
#include "server/handlers/handlers.h"
#include "server/onnx/import.h"
#include "server/runtime/models/calls.h"
#include "tensord/v1/tensor_service.pb.h"

namespace tensord {
namespace {

void Describe(const Model::Port& port, v1::PortInfo& info) {
  info.set_name(port.name);
  info.set_dtype(Encode(port.dtype));
  info.set_any_rank(!port.shape);
  if (port.shape) info.mutable_shape()->Add(port.shape->begin(), port.shape->end());
}

}  // namespace

Outcome<> UseOwnModel(Call& call, const std::string& file, const Payloads& payloads,
                      std::string_view device_name) {
  ASSIGN_OR_RETURN(Device* const device, call.runtime.devices.Find(device_name));
  const size_t size = payloads.SizeOf(file);
  RETURN_UNLESS_DONE(call.ticket->Reserve(
      Lane::kLong,
      BytesByMemory(device->memory(), size).Add(kHostMemory, device->is_host() ? 0 : size)));
  std::vector<grpc::Slice> slices;
  payloads.ForEachChunk(file, [&](const uint8_t* data, size_t count) {
    slices.emplace_back(data, count, grpc::Slice::STATIC_SLICE);
  });
  WaitRelay relay;
  const auto make_room = [&](size_t bytes) {
    return relay.ToStatus(call.ticket->Reserve(Lane::kLong, {kHostMemory, bytes}));
  };
  const onnx::Loading loading{{*device, call.stop, call.ticket}, Buffer::Owner::kTenant, make_room};
  ASSIGN_IF_DONE(Model model,
                 InContext("the model",
                           relay.ToOutcome(onnx::Import({slices.data(), slices.size()}, loading))));
  ModelSet own{call.Models().entries, device};  // Its model may call the others.
  own.entries[""].versions[1].model = std::make_shared<const Model>(std::move(model));
  call.models = std::make_shared<const ModelSet>(std::move(own));
  return absl::OkStatus();
}

absl::StatusOr<Graph> GraphOfModel(const Request& request, std::string_view reference,
                                   size_t input_count) {
  ASSIGN_OR_RETURN(const ModelSet::Found found, request.Models().Find(reference));
  RETURN_IF_ERROR(InContext(DescribeModel(reference), found.model.CheckInputCount(input_count)));
  return GraphOfCall(reference, found.model);
}

// Its first byte is no valid UTF-8, so no caller's graph_id equals it.
std::string KeyOfModel(std::string_view reference) { return "\xfd" + std::string(reference); }

Outcome<> handlers::ListModels(Call& call) {
  v1::ListModelsRequest request;
  RETURN_UNLESS_DONE(call.Parse(request));
  const ModelSet& models = call.Models();
  const Model* only = nullptr;
  if (!request.model().empty()) {
    ASSIGN_OR_RETURN(const ModelSet::Found found, models.Find(request.model()));
    only = &found.model;
  }
  v1::ListModelsResponse response;
  for (const auto& [name, entry] : models.entries) {
    for (const auto& [number, version] : entry.versions) {
      const Model* model = version.model.ok() ? version.model->get() : nullptr;
      if (only != nullptr && model != only) continue;
      v1::ModelInfo& info = *response.add_models();
      info.set_name(name);
      info.set_version(number);
      info.set_is_default(number == entry.default_version);
      info.set_error(std::string(version.model.status().message()));
      if (model == nullptr) continue;
      for (const Model::Port& port : model->inputs) Describe(port, *info.add_inputs());
      for (const Model::Port& port : model->outputs) Describe(port, *info.add_outputs());
      info.set_device(models.device->name());
      info.set_weight_bytes(model->weight_bytes);
    }
  }
  return call.Reply(response);
}

}  // namespace tensord
