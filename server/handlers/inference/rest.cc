#include "server/handlers/inference/rest.h"

#include <charconv>
#include <vector>

#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.h>
#include <nlohmann/json.hpp>

#include "kernels/core/errors.h"
#include "server/handlers/inference/inference.h"
#include "server/handlers/inference/json_request.h"
#include "server/handlers/inference/json_tensor.h"

namespace tensord {
namespace {

using google::protobuf::FieldDescriptor;
using Json = nlohmann::ordered_json;

// Not protobuf's own JSON, which puts extents in quotes.
Json ToJson(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  const auto value_of = [&](const FieldDescriptor* field, int index) -> Json {
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return ToJson(fields.GetRepeatedMessage(message, field, index));
      case FieldDescriptor::CPPTYPE_INT64:
        return fields.GetRepeatedInt64(message, field, index);
      case FieldDescriptor::CPPTYPE_INT32:
        return fields.GetInt32(message, field);
      case FieldDescriptor::CPPTYPE_ENUM:
        return std::string(fields.GetEnum(message, field)->name());
      default:
        return field->is_repeated() ? fields.GetRepeatedString(message, field, index)
                                    : fields.GetString(message, field);
    }
  };
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[std::string(field->name())];
    value = field->is_repeated() ? Json::array() : value_of(field, 0);
    for (int j = 0; field->is_repeated() && j < fields.FieldSize(message, field); ++j) {
      value.push_back(value_of(field, j));
    }
  }
  return object;
}

// A name from a path or a folder may be any bytes.
std::string Text(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// Without its last brace, so that another member can follow.
std::string Unclosed(const Json& object) {
  std::string text = Text(object);
  text.pop_back();
  return text;
}

absl::Status ReplyWith(Call& call, const Json& json) {
  call.reply.AppendRaw(Text(json));
  return absl::OkStatus();
}

// It is one slice, or none.
grpc::Slice BodyOf(const Call& call) {
  grpc::Slice body;
  return call.request_bytes.TrySingleSlice(&body).ok() ? body : grpc::Slice();
}

std::string_view TextOf(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

Outcome<> ReserveToParse(const Call& call, size_t json_bytes) {
  // About ten milliseconds of parsing.
  constexpr size_t kBriefBytes = 2 << 20;
  if (json_bytes <= kQuickBytes) return absl::OkStatus();
  return call.ticket->Reserve(json_bytes > kBriefBytes ? Lane::kLong : Lane::kBrief);
}

class RestInference final : public Inference {
 public:
  // `parsed` refers to `body`.
  RestInference(Call& call, const JsonRequest& parsed, grpc::Slice& body, RestHeaders& headers)
      : Inference(call, parsed.request), parsed_(parsed), body_(body), headers_(headers) {}

 private:
  absl::Status CheckSize(int input, const TensorType& type) const override {
    const auto& [bytes, is_binary] = parsed_.contents[input];
    if (is_binary) return CheckByteCount(type, bytes.size());
    if (bytes.empty()) return Error(Reason::kMalformed, "it has no `data`, nor a binary_data_size");
    return CheckJsonCount(bytes, type);
  }

  absl::Status ReadInput(int input, const TensorType& type, Buffer& elements) const override {
    const auto& [bytes, is_binary] = parsed_.contents[input];
    if (!is_binary) return ReadJsonElements(bytes, type, elements, call().stop);
    std::ranges::copy(std::as_bytes(std::span(bytes)), elements.data());
    return absl::OkStatus();
  }

  void DropInputs() override { body_ = {}; }

  ReplyCost CostOfOutput(int output, const TensorType& type) const override {
    if (parsed_.WantsBinary(output)) return {type.bytes(), 0};
    return {MostJsonBytes(type), MostJsonBytes(type)};
  }

  absl::Status Reply(const inference::ModelInferResponse& head,
                     std::span<const Tensor> outputs) override {
    WireWriter& reply = call().reply;
    Json names = {{"model_name", head.model_name()}, {"model_version", head.model_version()}};
    if (!head.id().empty()) names["id"] = head.id();
    reply.AppendRaw(Unclosed(names) + R"(,"outputs":[)");
    std::vector<BufferPtr> binaries;
    for (int i = 0; i < head.outputs_size(); ++i) {
      if (i > 0) reply.AppendRaw(",");
      Json output = ToJson(head.outputs(i));
      if (parsed_.WantsBinary(i)) {
        output["parameters"]["binary_data_size"] = outputs[i].bytes().size();
        reply.AppendRaw(Text(output));
        binaries.push_back(outputs[i].buffer());
      } else {
        ASSIGN_OR_RETURN(const BufferPtr data, AsText(outputs[i]));
        reply.AppendRaw(Unclosed(output) + R"(,"data":)");
        reply.Lend(data);
        reply.AppendRaw("}");
      }
    }
    reply.AppendRaw("]}");
    if (!binaries.empty()) headers_.reply_json_size = std::to_string(reply.size());
    for (const BufferPtr& elements : binaries) reply.Lend(elements);
    return absl::OkStatus();
  }

  absl::StatusOr<BufferPtr> AsText(const Tensor& tensor) const {
    Device& cpu = *call().runtime.devices.all()[0];
    ASSIGN_OR_RETURN(const BufferPtr room,
                     cpu.AllocateHost(MostJsonBytes(tensor.type()), call().ticket));
    ASSIGN_OR_RETURN(const size_t size, WriteJsonElements(tensor, *room, call().stop));
    return Buffer::Part(room, 0, size);
  }

  const JsonRequest& parsed_;
  grpc::Slice& body_;
  RestHeaders& headers_;
};

absl::StatusOr<size_t> JsonSizeOf(std::string_view header, size_t body_size) {
  if (header.empty()) return body_size;
  size_t size = 0;
  const char* const end = header.data() + header.size();
  if (std::from_chars(header.data(), end, size).ptr == end && size > 0 && size <= body_size) {
    return size;
  }
  return Error(Reason::kMalformed,
               "{} is {}, and must be the size of the JSON that begins the body of {}",
               kJsonSizeKey, Quote(header), Counted(body_size, "byte"));
}

Outcome<> Infer(Call& call, RestHeaders& headers) {
  RETURN_IF_ERROR(FindModel(call.Models(), headers.model).status());
  grpc::Slice body = BodyOf(call);
  ASSIGN_OR_RETURN(const size_t json_size, JsonSizeOf(headers.request_json_size, body.size()));
  RETURN_UNLESS_DONE(ReserveToParse(call, json_size));
  ASSIGN_OR_RETURN(JsonRequest parsed, ParseInferRequest(TextOf(body).substr(0, json_size),
                                                         TextOf(body).substr(json_size)));
  parsed.request.set_model_name(headers.model.name);
  parsed.request.set_model_version(headers.model.version);
  return RestInference(call, parsed, body, headers).Run();
}

Outcome<> ServerMetadata(Call& call, RestHeaders& /*headers*/) {
  return ReplyWith(call, ToJson(MetadataOfServer()));
}

// In this form, the status is the answer.
Outcome<> Ready(Call& call, RestHeaders& headers) {
  RETURN_IF_ERROR(FindModel(call.Models(), headers.model).status());
  return ReplyWith(call, {{"name", headers.model.name}, {"ready", true}});
}

Outcome<> Metadata(Call& call, RestHeaders& headers) {
  ASSIGN_OR_RETURN(const auto metadata, MetadataOf(call.Models(), headers.model));
  return ReplyWith(call, ToJson(metadata));
}

Outcome<> Config(Call& call, RestHeaders& headers) {
  ASSIGN_OR_RETURN(const auto config, ConfigOf(call.Models(), headers.model));
  return ReplyWith(call, ToJson(config));
}

Outcome<> Index(Call& call, RestHeaders& /*headers*/) {
  const grpc::Slice body = BodyOf(call);
  RETURN_UNLESS_DONE(ReserveToParse(call, body.size()));
  ASSIGN_OR_RETURN(const bool only_ready, ParseIndexRequest(TextOf(body)));
  return ReplyWith(call, ToJson(IndexOf(call.Models(), only_ready))["models"]);
}

// A percent sign that begins no escape stands for itself.
std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* const digits = text.data() + i + 1;
    uint8_t byte = 0;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace

const Route* FindRoute(std::string_view path, ModelName& model) {
  static constexpr Route kServer{"ServerMetadata", "GET", ServerMetadata};
  static constexpr Route kIndex{"RepositoryIndex", "POST", Index};
  static constexpr Route kMetadata{"ModelMetadata", "GET", Metadata};
  static constexpr auto kActions = std::to_array<std::pair<std::string_view, Route>>({
      {"ready", {"ModelReady", "GET", Ready}},
      {"config", {"ModelConfig", "GET", Config}},
      {"infer", {"ModelInfer", "POST", Infer}},
  });
  if (path == "/v2") return &kServer;
  if (path == "/v2/repository/index") return &kIndex;
  constexpr std::string_view kModels = "/v2/models/";
  if (!path.starts_with(kModels)) return nullptr;

  // NAME[/versions/VERSION][/ACTION]
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(path.substr(kModels.size())), '/');
  const bool has_version = parts.size() >= 3 && parts[1] == "versions";
  model = {PercentDecoded(parts[0]), has_version ? PercentDecoded(parts[2]) : ""};
  const size_t named = has_version ? 3 : 1;
  if (parts.size() == named) return &kMetadata;
  for (const auto& [action, route] : kActions) {
    if (parts.size() == named + 1 && parts.back() == action) return &route;
  }
  return nullptr;
}

std::string ErrorAsJson(std::string_view message) { return Text({{"error", message}}); }

}  // namespace tensord
