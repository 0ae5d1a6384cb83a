#include "proto/onnx_file.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>

#include <absl/strings/numbers.h>

#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"
#include "tensord/onnx/model.pb.h"

namespace tensord {
namespace {

namespace fs = std::filesystem;

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

void ListTensors(onnx::GraphProto& graph, std::vector<onnx::TensorProto*>& tensors);

void ListTensors(Nodes& nodes, std::vector<onnx::TensorProto*>& tensors) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
      if (attribute.has_g()) ListTensors(*attribute.mutable_g(), tensors);
    }
  }
}

void ListTensors(onnx::GraphProto& graph, std::vector<onnx::TensorProto*>& tensors) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) tensors.push_back(&tensor);
  ListTensors(*graph.mutable_node(), tensors);
}

// An input that has an initializer is a weight, which no caller gives.
void ListPorts(const onnx::GraphProto& graph, WholeOnnx& whole) {
  std::set<std::string_view> weights;
  for (const onnx::TensorProto& tensor : graph.initializer()) weights.insert(tensor.name());
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (weights.contains(input.name())) continue;
    const std::string type = OnnxTypeName(input.type().tensor_type().elem_type());
    whole.inputs.push_back({input.name(), DTypeNamed(type)});
  }
  for (const onnx::ValueInfoProto& output : graph.output()) whole.outputs.push_back(output.name());
}

}  // namespace

std::string OnnxTypeName(int64_t number) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"undefined",      "float32",  "uint8",        "int8",           "uint16",
       "int16",          "int32",    "int64",        "string",         "bool",
       "float16",        "float64",  "uint32",       "uint64",         "complex64",
       "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
       "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
       "uint2",          "int2"});
  const bool is_known = number >= 0 && number < std::ssize(kNames);
  return is_known ? std::string(kNames[number]) : std::to_string(number);
}

absl::StatusOr<ExternalData> FindExternalData(const onnx::TensorProto& tensor,
                                              const fs::path& folder) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  const std::string& location = entries["location"];
  const auto refuse = [&](std::string_view why) {
    return Error(Reason::kValue, "its data is in {}, which {}", Quote(location), why);
  };
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    return refuse("is not in the model's folder");
  }
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  const fs::path path = error ? fs::path() : fs::canonical(root / relative, error);
  if (error) return refuse("cannot be read: " + error.message());
  if (std::ranges::mismatch(root, path).in1 != root.end()) {
    return refuse("is a link out of the model's folder");
  }
  const uint64_t file_size = fs::file_size(path, error);
  if (error) return refuse("is no regular file");

  ExternalData data{path, 0, 0};
  const auto read = [&](const char* key, uint64_t& number) {
    return !entries.contains(key) || absl::SimpleAtoi(entries[key], &number);
  };
  const bool has_offset = read("offset", data.offset) && data.offset <= file_size;
  data.size = file_size - data.offset;
  if (!has_offset || !read("length", data.size) || data.size > file_size - data.offset) {
    return refuse(fmt::format("has {} bytes, too few for its offset and length", file_size));
  }
  return data;
}

absl::StatusOr<WholeOnnx> ReadWholeOnnx(const fs::path& path, size_t limit) {
  WholeOnnx whole;
  ASSIGN_OR_RETURN(whole.bytes, ReadFile(path));
  onnx::ModelProto model;
  // The server says what is wrong with it.
  if (!model.ParseFromString(whole.bytes) || !model.has_graph()) return whole;
  ListPorts(model.graph(), whole);
  std::vector<onnx::TensorProto*> tensors;
  ListTensors(*model.mutable_graph(), tensors);
  for (auto& function : *model.mutable_functions()) ListTensors(*function.mutable_node(), tensors);
  std::erase_if(tensors, [](const auto* tensor) { return tensor->data_location() != 1; });

  size_t size = whole.bytes.size();
  for (onnx::TensorProto* tensor : tensors) {
    const std::string context = fmt::format("{}: tensor {}", path.string(), Quote(tensor->name()));
    const absl::StatusOr<ExternalData> data =
        FindExternalData(*tensor, fs::absolute(path).parent_path());
    RETURN_IF_ERROR(InContext(context, data.status()));
    size += data->size;
    if (size > limit) break;
    std::string& elements = *tensor->mutable_raw_data();
    elements.resize(data->size);
    std::ifstream file(data->path, std::ios::binary);
    if (!file.seekg(static_cast<std::streamoff>(data->offset))
             .read(elements.data(), std::ssize(elements))) {
      return Error(Reason::kValue, "{}: {} cannot be read", context, data->path.string());
    }
    tensor->clear_data_location();
    tensor->clear_external_data();
  }
  if (size > limit) {
    return Error(Reason::kLimit,
                 "{} has more than the {} that a request may; put it in the server's --models",
                 path.string(), FormatBytes(limit));
  }
  if (!tensors.empty()) whole.bytes = model.SerializeAsString();
  return whole;
}

}  // namespace tensord
