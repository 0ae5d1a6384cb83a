#include "server/handlers/inference/json_request.h"

#include <optional>
#include <string>

#include <absl/strings/numbers.h>

#include "kernels/core/errors.h"
#include "server/handlers/inference/json_reader.h"
#include "server/handlers/inference/rest.h"

namespace tensord {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

absl::Status ReadInteger(JsonReader& json, int64_t& value) {
  JsonReader ahead = json;
  const std::string_view word = ahead.Word();
  if (!absl::SimpleAtoi({word.data(), word.size()}, &value)) return json.Expected("an integer");
  json = ahead;
  return absl::OkStatus();
}

absl::Status ReadBool(JsonReader& json, bool& value) {
  value = json.Peek() == 't';
  return value || json.Peek() == 'f' ? json.Skip() : json.Expected("true or false");
}

absl::Status ReadParameters(JsonReader& json, Parameters& parameters) {
  return json.Object([&](const std::string& key) {
    InferParameter& parameter = parameters[key];
    const char first = json.Peek();
    if (key == "binary_data" || key == "binary_data_output" || first == 't' || first == 'f') {
      bool value = false;
      RETURN_IF_ERROR(ReadBool(json, value));
      parameter.set_bool_param(value);
      return absl::OkStatus();
    }
    int64_t value = 0;
    absl::Status status = ReadInteger(json, value);
    if (status.ok()) parameter.set_int64_param(value);
    if (status.ok() || key == "binary_data_size") return status;
    // None that means something here has another type.
    return first == '"' ? json.String(*parameter.mutable_string_param()) : json.Skip();
  });
}

absl::Status ReadInput(JsonReader& json, ModelInferRequest::InferInputTensor& input,
                       JsonRequest::Content& content) {
  return json.Object([&](const std::string& key) {
    if (key == "name") return json.String(*input.mutable_name());
    if (key == "datatype") return json.String(*input.mutable_datatype());
    if (key == "parameters") return ReadParameters(json, *input.mutable_parameters());
    if (key == "shape") {
      return json.Array([&] { return ReadInteger(json, *input.mutable_shape()->Add()); });
    }
    if (key != "data") return json.Skip();
    ASSIGN_OR_RETURN(content.bytes, json.Unparsed());
    return absl::OkStatus();
  });
}

absl::Status ReadOutput(JsonReader& json, ModelInferRequest::InferRequestedOutputTensor& output) {
  return json.Object([&](const std::string& key) {
    if (key == "name") return json.String(*output.mutable_name());
    if (key == "parameters") return ReadParameters(json, *output.mutable_parameters());
    return json.Skip();
  });
}

// The inputs that have a binary_data_size take their turns.
absl::Status ShareOut(std::string_view binary, JsonRequest& parsed) {
  for (int i = 0; i < parsed.request.inputs_size(); ++i) {
    const auto& input = parsed.request.inputs(i);
    const auto found = input.parameters().find("binary_data_size");
    if (found == input.parameters().end()) continue;
    if (!parsed.contents[i].bytes.empty()) {
      return Error(Reason::kMalformed, "input {} has both `data` and a binary_data_size",
                   Quote(input.name()));
    }
    const int64_t size = found->second.int64_param();
    if (size < 0 || size > std::ssize(binary)) {
      return Error(Reason::kMalformed,
                   "input {} has a binary_data_size of {}, but {} of the body remain after {}",
                   Quote(input.name()), size, Counted(binary.size(), "byte"), kJsonSizeKey);
    }
    parsed.contents[i] = {binary.substr(0, size), /*is_binary=*/true};
    binary.remove_prefix(size);
  }
  if (binary.empty()) return absl::OkStatus();
  return Error(Reason::kMalformed, "the body ends with {} that no binary_data_size accounts for",
               Counted(binary.size(), "byte"));
}

std::optional<bool> FlagOf(const Parameters& parameters, const char* name) {
  const auto found = parameters.find(name);
  return found != parameters.end() ? std::optional(found->second.bool_param()) : std::nullopt;
}

}  // namespace

bool JsonRequest::WantsBinary(int output) const {
  const bool all = FlagOf(request.parameters(), "binary_data_output").value_or(false);
  if (request.outputs().empty()) return all;
  return FlagOf(request.outputs(output).parameters(), "binary_data").value_or(all);
}

absl::StatusOr<JsonRequest> ParseInferRequest(std::string_view json, std::string_view binary) {
  JsonRequest parsed;
  ModelInferRequest& request = parsed.request;
  JsonReader reader(json);
  const auto read_input = [&] {
    return ReadInput(reader, *request.add_inputs(), parsed.contents.emplace_back());
  };
  const auto read_output = [&] { return ReadOutput(reader, *request.add_outputs()); };
  RETURN_IF_ERROR(reader.Object([&](const std::string& key) {
    if (key == "id") return reader.String(*request.mutable_id());
    if (key == "parameters") return ReadParameters(reader, *request.mutable_parameters());
    if (key == "inputs") return reader.Array(read_input);
    if (key == "outputs") return reader.Array(read_output);
    return reader.Skip();
  }));
  RETURN_IF_ERROR(reader.ExpectEnd());
  RETURN_IF_ERROR(ShareOut(binary, parsed));
  return parsed;
}

absl::StatusOr<bool> ParseIndexRequest(std::string_view json) {
  bool only_ready = false;
  JsonReader reader(json);
  if (reader.ExpectEnd().ok()) return only_ready;
  RETURN_IF_ERROR(reader.Object([&](const std::string& key) {
    return key == "ready" ? ReadBool(reader, only_ready) : reader.Skip();
  }));
  RETURN_IF_ERROR(reader.ExpectEnd());
  return only_ready;
}

}  // namespace tensord
