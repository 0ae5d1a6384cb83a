#include "server/handlers/inference/metadata.h"

#include <array>
#include <vector>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// In the order of DType.
constexpr auto kDatatypes =
    std::to_array<std::string_view>({"BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16",
                                     "UINT32", "UINT64", "FP16", "BF16", "FP32", "FP64"});
static_assert(kDatatypes.size() == static_cast<size_t>(DType::kComplex64));

// The protocol's name for ONNX.
constexpr const char* kPlatform = "onnx_onnxv1";

// The protocol cannot say that a rank is free.
Shape ShapeOf(const Model::Port& port) { return port.shape.value_or(Shape{kUnknownExtent}); }

absl::StatusOr<std::string> DatatypeOf(const Model::Port& port) {
  absl::StatusOr<std::string> datatype = EncodeDatatype(port.dtype);
  return datatype.ok() ? datatype : InContext(Quote(port.name), datatype.status());
}

template <class List>
absl::Status AddMetadata(const std::vector<Model::Port>& ports, List& list) {
  for (const Model::Port& port : ports) {
    auto& tensor = *list.Add();
    tensor.set_name(port.name);
    ASSIGN_OR_RETURN(*tensor.mutable_datatype(), DatatypeOf(port));
    for (const int64_t extent : ShapeOf(port)) tensor.add_shape(extent);
  }
  return absl::OkStatus();
}

template <class List>
absl::Status AddConfig(const std::vector<Model::Port>& ports, bool is_batched, List& list) {
  for (const Model::Port& port : ports) {
    auto& tensor = *list.Add();
    tensor.set_name(port.name);
    ASSIGN_OR_RETURN(const std::string datatype, DatatypeOf(port));
    inference::DataType type{};
    if (inference::DataType_Parse("TYPE_" + datatype, &type)) tensor.set_data_type(type);
    const Shape shape = ShapeOf(port);
    for (size_t i = is_batched && port.shape ? 1 : 0; i < shape.size(); ++i) {
      tensor.add_dims(shape[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> EncodeDatatype(DType dtype) {
  if (!IsComplex(dtype)) return std::string(kDatatypes[static_cast<size_t>(dtype)]);
  return Error(Reason::kDType, "the Open Inference Protocol has no datatype for {}; call Run",
               NameOf(dtype));
}

absl::StatusOr<DType> DecodeDatatype(std::string_view datatype) {
  for (size_t i = 0; i < kDatatypes.size(); ++i) {
    if (kDatatypes[i] == datatype) return static_cast<DType>(i);
  }
  return Error(Reason::kDType, "the datatype {} is not supported; there are {}", Quote(datatype),
               fmt::to_string(fmt::join(kDatatypes, ", ")));
}

absl::StatusOr<ModelSet::Found> FindModel(const ModelSet& models, const ModelName& model) {
  if (model.name.find('/') == std::string::npos) return models.Find(model.reference());
  return Error(Reason::kModelNotFound, "there is no model {}; give a version apart from the name",
               Quote(model.name));
}

inference::ServerMetadataResponse MetadataOfServer() {
  inference::ServerMetadataResponse metadata;
  metadata.set_name("tensord");
  metadata.set_version(TENSORD_VERSION);
  metadata.add_extensions("binary_tensor_data");
  metadata.add_extensions("model_configuration");
  return metadata;
}

absl::StatusOr<inference::ModelMetadataResponse> MetadataOf(const ModelSet& models,
                                                            const ModelName& model) {
  ASSIGN_OR_RETURN(const ModelSet::Found found, FindModel(models, model));
  inference::ModelMetadataResponse metadata;
  metadata.set_name(model.name);
  for (const auto& [number, version] : models.entries.at(model.name).versions) {
    const bool is_meant = model.version.empty() || number == found.version;
    if (is_meant && version.model.ok()) metadata.add_versions(std::to_string(number));
  }
  metadata.set_platform(kPlatform);
  RETURN_IF_ERROR(AddMetadata(found.model.inputs, *metadata.mutable_inputs()));
  RETURN_IF_ERROR(AddMetadata(found.model.outputs, *metadata.mutable_outputs()));
  return metadata;
}

absl::StatusOr<inference::ModelConfig> ConfigOf(const ModelSet& models, const ModelName& model) {
  ASSIGN_OR_RETURN(const ModelSet::Found found, FindModel(models, model));
  inference::ModelConfig config;
  config.set_name(model.name);
  config.set_platform(kPlatform);
  config.set_backend("tensord");
  config.set_max_batch_size(static_cast<int32_t>(found.model.max_batch_size));
  const bool is_batched = found.model.max_batch_size > 0;
  RETURN_IF_ERROR(AddConfig(found.model.inputs, is_batched, *config.mutable_input()));
  RETURN_IF_ERROR(AddConfig(found.model.outputs, is_batched, *config.mutable_output()));
  return config;
}

inference::RepositoryIndexResponse IndexOf(const ModelSet& models, bool only_ready) {
  inference::RepositoryIndexResponse index;
  for (const auto& [name, entry] : models.entries) {
    for (const auto& [number, version] : entry.versions) {
      if (only_ready && !version.model.ok()) continue;
      auto& row = *index.add_models();
      row.set_name(name);
      row.set_version(std::to_string(number));
      row.set_state(version.model.ok() ? "READY" : "UNAVAILABLE");
      row.set_reason(std::string(version.model.status().message()));
    }
  }
  return index;
}

}  // namespace tensord
