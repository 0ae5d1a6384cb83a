#include "server/runtime/state/manifest.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include "kernels/core/errors.h"
#include "server/runtime/state/tensor_files.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

using nlohmann::json;

json Encode(const Manifest::Tensor& tensor) {
  json entry = {{"name", tensor.name},
                {"dtype", NameOf(tensor.type.dtype)},
                {"shape", tensor.type.shape},
                {"durable", tensor.is_durable}};
  if (tensor.view) {
    const Layout& layout = tensor.view->layout;
    entry["view"] = {
        {"shape", layout.shape}, {"strides", layout.strides}, {"offset", layout.offset}};
  }
  return entry;
}

json Encode(const Manifest& manifest) {
  json clients = json::array();
  for (const auto& [id, lease, succeeded] : manifest.clients) {
    clients.push_back({{"id", id}, {"lease_ms", lease.count()}, {"succeeded", succeeded.ranges()}});
  }
  json all = json::array();
  for (const Manifest::Elements& elements : manifest.elements) {
    json tensors = json::array();
    for (const Manifest::Tensor& tensor : elements.tensors) tensors.push_back(Encode(tensor));
    all.push_back({{"bytes", elements.bytes},
                   {"device", elements.device},
                   {"file", elements.file},
                   {"shared", elements.shared_name},
                   {"checksum", elements.checksum},
                   {"tensors", std::move(tensors)}});
  }
  return {{"clients", std::move(clients)}, {"elements", std::move(all)}};
}

// These throw if a field is missing.
absl::StatusOr<Manifest::Tensor> DecodeTensor(const json& entry, size_t bytes) {
  const std::optional<DType> dtype = DTypeNamed(entry.at("dtype").get<std::string>());
  if (!dtype) return absl::DataLossError("");
  Manifest::Tensor tensor{entry.at("name"), {*dtype, entry.at("shape")}, {}, entry.at("durable")};
  if (const auto view = entry.find("view"); view != entry.end()) {
    tensor.view = {{view->at("shape"), view->at("strides"), view->at("offset")},
                   static_cast<int64_t>(bytes / SizeOf(*dtype))};
  }
  return tensor;
}

absl::StatusOr<Manifest> Decode(const json& file) {
  const json& content = file.at("content");
  if (file.at("checksum") != ChecksumOf(content.dump())) return absl::DataLossError("");
  Manifest manifest;
  for (const json& entry : content.at("clients")) {
    manifest.clients.push_back({entry.at("id"),
                                Settings::Duration(entry.at("lease_ms").get<int64_t>()),
                                NumberSet(entry.at("succeeded").get<NumberSet::Ranges>())});
  }
  for (const json& entry : content.at("elements")) {
    Manifest::Elements elements{entry.at("bytes"), entry.at("device"), entry.at("file"),
                                entry.at("shared"), entry.at("checksum")};
    for (const json& tensor : entry.at("tensors")) {
      ASSIGN_OR_RETURN(elements.tensors.emplace_back(), DecodeTensor(tensor, elements.bytes));
    }
    manifest.elements.push_back(std::move(elements));
  }
  return manifest;
}

}  // namespace

absl::StatusOr<std::optional<Manifest>> Manifest::Read(const Path& path) {
  ASSIGN_OR_RETURN(const bool is_there, FindPath(path));
  if (!is_there) return std::nullopt;
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string text(file.size(), '\0');
  try {
    if (file.Read(0, text.data(), text.size()).ok()) {
      if (absl::StatusOr<Manifest> manifest = Decode(json::parse(text)); manifest.ok()) {
        return *std::move(manifest);
      }
    }
  } catch (const json::exception&) {
    // As for any other damage.
  }
  Log(Level::kWarning, "damaged file", {{"path", path.native()}});
  return std::nullopt;
}

absl::StatusOr<File> Manifest::Write(const Path& path) const {
  const std::string content = Encode(*this).dump();
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  RETURN_IF_ERROR(file.Write(
      0, fmt::format(R"({{"checksum":"{}","content":{}}})", ChecksumOf(content), content) + '\n'));
  return file;
}

}  // namespace tensord
