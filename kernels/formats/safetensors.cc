#include "kernels/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <boost/interprocess/streams/bufferstream.hpp>
#include <nlohmann/json.hpp>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

using nlohmann::json;

// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

constexpr const char* kMetadata = "__metadata__";

// In the order of kAllDTypes. The format has no complex128.
constexpr std::array kNames = {"BOOL", "I8",  "I16", "I32",  "I64", "U8",  "U16",
                               "U32",  "U64", "F16", "BF16", "F32", "F64", "C64"};

absl::StatusOr<DType> ParseDType(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return kAllDTypes[found - kNames.begin()];
  return Error(Reason::kDType, "its dtype is {}, which tensord does not have", Quote(name));
}

absl::StatusOr<Shape> Counts(const json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_count = [](const json& x) {
    return x.is_number_unsigned() && x.get<uint64_t>() <= INT64_MAX;
  };
  if (list != entry.end() && list->is_array() && std::ranges::all_of(*list, is_count)) {
    return list->get<Shape>();
  }
  return Error(Reason::kMalformed, "it has no \"{}\" that is a list of whole numbers", key);
}

absl::StatusOr<StoredTensor> ParseEntry(const std::string& name, const json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) {
    return Error(Reason::kMalformed, "it has no \"dtype\"");
  }
  StoredTensor tensor{name};
  ASSIGN_OR_RETURN(tensor.type.dtype, ParseDType(dtype->get<std::string>()));
  ASSIGN_OR_RETURN(tensor.type.shape, Counts(entry, "shape"));
  RETURN_IF_ERROR(CheckShape(tensor.type.shape));
  ASSIGN_OR_RETURN(const Shape ends, Counts(entry, "data_offsets"));
  if (ends.size() != 2 || ends[0] > ends[1]) {
    return Error(Reason::kMalformed, "its \"data_offsets\" are no start and end");
  }
  RETURN_IF_ERROR(CheckByteCount(tensor.type, ends[1] - ends[0]));
  tensor.offset = ends[0];
  return tensor;
}

absl::StatusOr<std::string> ReadHeader(std::istream& file, size_t size) {
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof length);
  if (!file || length > kMaxHeaderBytes) {
    return Error(Reason::kMalformed, "it is not a .safetensors file");
  }
  const absl::Status cut = Error(Reason::kMalformed, "it ends inside its header");
  if (sizeof length + length > size) return cut;
  std::string text(length, '\0');
  if (!file.read(text.data(), static_cast<std::streamsize>(length))) return cut;
  return text;
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(std::istream& file, size_t size,
                                                          SafetensorsMetadata* metadata) {
  ASSIGN_OR_RETURN(const std::string text, ReadHeader(file, size));
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Error(Reason::kMalformed, "its header is not a JSON object");
  std::vector<StoredTensor> tensors;
  for (const auto& entry : header.items()) {
    if (entry.key() == kMetadata) {
      for (const auto& item : entry.value().items()) {
        if (metadata != nullptr && item.value().is_string()) (*metadata)[item.key()] = item.value();
      }
      continue;
    }
    absl::StatusOr<StoredTensor> tensor = ParseEntry(entry.key(), entry.value());
    if (!tensor.ok()) return InContext("tensor " + Quote(entry.key()), tensor.status());
    tensors.push_back(*std::move(tensor));
  }
  std::ranges::sort(tensors, {}, [](const auto& x) { return std::pair(x.offset, x.type.bytes()); });
  const size_t start = sizeof(uint64_t) + text.size();
  size_t end = start;
  for (StoredTensor& tensor : tensors) {
    tensor.offset += start;
    if (tensor.offset != end) {
      return Error(Reason::kMalformed, "tensor {} does not begin where the one before it ends",
                   Quote(tensor.name));
    }
    end += tensor.type.bytes();
    if (end > size) break;
  }
  if (end == size) return tensors;
  return Error(Reason::kMalformed, "it has {} bytes, and its header describes {}", size, end);
}

absl::StatusOr<Tensor> ParseSafetensors(const BufferPtr& file,
                                        const std::optional<std::string>& member,
                                        std::optional<DType> expected) {
  boost::interprocess::ibufferstream stream(AsChars(*file).data(), file->size());
  ASSIGN_OR_RETURN(const std::vector<StoredTensor> tensors, ListSafetensors(stream, file->size()));
  std::vector<std::string> names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &StoredTensor::name);
  ASSIGN_OR_RETURN(const size_t chosen, ChooseMember(names, member));
  const StoredTensor& stored = tensors[chosen];
  RETURN_IF_ERROR(stored.CheckDType(expected));
  return stored.ToTensor(Buffer::Part(file, stored.offset, stored.type.bytes()));
}

absl::Status CheckFitsSafetensors(const TensorType& type) {
  if (static_cast<size_t>(type.dtype) < kNames.size()) return absl::OkStatus();
  return Error(Reason::kDType, "the format has no {}; .npy and .npz have", NameOf(type.dtype));
}

std::string SafetensorsHeader(const std::vector<std::pair<std::string, TensorType>>& tensors,
                              const SafetensorsMetadata& metadata) {
  json header = json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  size_t offset = 0;
  for (const auto& [name, type] : tensors) {
    const size_t end = offset + type.bytes();
    header[name] = {{"dtype", kNames.at(static_cast<size_t>(type.dtype))},
                    {"shape", type.shape},
                    {"data_offsets", {std::exchange(offset, end), end}}};
  }
  std::string text = header.dump();
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

absl::Status WriteSafetensors(const NamedTensors& tensors, Sink sink) {
  if (tensors.contains(kMetadata)) {
    return Error(Reason::kValue, "no tensor of a .safetensors file may be named {}", kMetadata);
  }
  // The widest come first, so that each is aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return SizeOf(entry.second.dtype()); });
  std::vector<std::pair<std::string, TensorType>> types;
  for (const auto& [name, tensor] : ordered) {
    RETURN_IF_ERROR(CheckFitsSafetensors(tensor.type()));
    types.emplace_back(name, tensor.type());
  }
  RETURN_IF_ERROR(sink(SafetensorsHeader(types)));
  for (const auto& [name, tensor] : ordered) RETURN_IF_ERROR(sink(AsChars(*tensor.buffer())));
  return absl::OkStatus();
}

}  // namespace tensord
