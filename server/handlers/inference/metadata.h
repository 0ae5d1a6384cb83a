// The server and its models, in the terms of the Open Inference Protocol.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "inference/inference.pb.h"
#include "server/runtime/models/model.h"

namespace tensord {

// "FP32". The protocol has no complex numbers, and we have no strings.
absl::StatusOr<std::string> EncodeDatatype(DType dtype);
absl::StatusOr<DType> DecodeDatatype(std::string_view datatype);

// As a request gives it. An empty version stands for the default one.
struct ModelName {
  // As our own service names it.
  std::string reference() const { return version.empty() ? name : name + "/" + version; }

  std::string name;
  std::string version;
};

absl::StatusOr<ModelSet::Found> FindModel(const ModelSet& models, const ModelName& model);

inference::ServerMetadataResponse MetadataOfServer();
absl::StatusOr<inference::ModelMetadataResponse> MetadataOf(const ModelSet& models,
                                                            const ModelName& model);
absl::StatusOr<inference::ModelConfig> ConfigOf(const ModelSet& models, const ModelName& model);
inference::RepositoryIndexResponse IndexOf(const ModelSet& models, bool only_ready);

}  // namespace tensord
