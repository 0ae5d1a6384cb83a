// Triton's config.pbtxt.
#pragma once

#include <filesystem>
#include <map>

#include "server/runtime/models/model.h"
#include "tensord/onnx/config.pb.h"

namespace tensord::onnx {

// Refuses, by name, a setting that would change results and that we do not honour.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path);

// Of the model, within the folder of a version.
std::string FileNameOf(const Config& config);
void KeepChosenVersions(const Config& config, std::map<int64_t, std::filesystem::path>& files);
// Fails if they disagree. If the config lists outputs, the model gives only those.
absl::Status Configure(const Config& config, Model& model);

}  // namespace tensord::onnx
