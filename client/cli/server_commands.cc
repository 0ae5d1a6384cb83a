// The commands that ask about the server.
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/healthz.h"
#include "client/cli/results.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"

namespace tensord {
namespace {

// "ATTRIBUTE_TYPE_INTS" gives "ints".
std::string LastWord(const std::string& enumerator) {
  return absl::AsciiStrToLower(enumerator.substr(enumerator.rfind('_') + 1));
}

std::string NameOf(const v1::SlotInfo& slot) {
  return slot.optional() ? "[" + slot.name() + "]" : slot.name() + (slot.variadic() ? "..." : "");
}

// A default, as it would be typed.
std::string Typed(const v1::Attribute& value) {
  if (value.has_bool_value()) return fmt::format("{}", value.bool_value());
  if (value.has_float_value()) return fmt::format("{}", value.float_value());
  if (value.has_string_value()) return value.string_value();
  if (value.has_ints()) return fmt::format("{}", fmt::join(value.ints().values(), ","));
  return std::to_string(value.has_scalar() ? value.scalar().int_value() : value.int_value());
}

std::string Signature(const v1::OpInfo& op) {
  std::vector<std::string> parameters;
  for (const v1::SlotInfo& input : op.inputs()) parameters.push_back(NameOf(input));
  for (const v1::AttributeInfo& attribute : op.attributes()) {
    const std::string type = LastWord(v1::AttributeType_Name(attribute.type()));
    const std::string text = attribute.name() + "=" +
                             (attribute.has_default_value() ? Typed(attribute.default_value())
                                                            : absl::AsciiStrToUpper(type));
    parameters.push_back(attribute.required() ? text : "[" + text + "]");
  }
  std::vector<std::string> results;
  for (const v1::SlotInfo& output : op.outputs()) results.push_back(NameOf(output));
  const bool several = results.size() > 1 || op.outputs(0).variadic();
  return fmt::format("{}({}){}", op.name(), fmt::join(parameters, ", "),
                     several ? fmt::format(" -> {}", fmt::join(results, ", ")) : "");
}

Json ToJson(const v1::GetServerInfoResponse& info) {
  Json devices = Json::array();
  for (const v1::DeviceInfo& device : info.devices()) {
    devices.push_back({{"name", device.name()},
                       {"description", device.description()},
                       {"memory_used", device.memory_used()},
                       {"memory_limit", device.memory_limit()}});
  }
  return {{"version", info.version()},
          {"default_device", info.default_device()},
          {"devices", devices},
          {"limits", std::map<std::string, uint64_t>(info.limits().begin(), info.limits().end())}};
}

using Ports = google::protobuf::RepeatedPtrField<v1::PortInfo>;

Json ToJson(const Ports& ports) {
  Json list = Json::array();
  for (const v1::PortInfo& port : ports) {
    list.push_back({{"name", port.name()},
                    {"dtype", LastWord(v1::DataType_Name(port.dtype()))},
                    {"shape", port.any_rank() ? Json() : Json(port.shape())}});
  }
  return list;
}

Json ToJson(const v1::ModelInfo& model) {
  Json json = {{"name", model.name()},
               {"version", model.version()},
               {"default", model.is_default()},
               {"ready", model.error().empty()}};
  json.update(model.error().empty() ? Json{{"inputs", ToJson(model.inputs())},
                                           {"outputs", ToJson(model.outputs())},
                                           {"device", model.device()},
                                           {"weight_bytes", model.weight_bytes()}}
                                    : Json{{"error", model.error()}});
  return json;
}

// A line for each: "input x: float32[-1, 3]".
std::string Listed(std::string_view kind, const Ports& ports) {
  std::string text;
  for (const v1::PortInfo& port : ports) {
    text += fmt::format("{} {}: {}[{}]\n", kind, absl::Utf8SafeCHexEscape(port.name()),
                        LastWord(v1::DataType_Name(port.dtype())),
                        port.any_rank() ? "..." : fmt::to_string(fmt::join(port.shape(), ", ")));
  }
  return text;
}

std::string Summary(const v1::ModelInfo& model) {
  const std::string state = model.error().empty()
                                ? fmt::format("ready on {}, {} of weights", model.device(),
                                              FormatBytes(model.weight_bytes()))
                                : "not ready: " + model.error();
  return fmt::format("{}/{}{}: {}\n", absl::Utf8SafeCHexEscape(model.name()), model.version(),
                     model.is_default() ? " (default)" : "", state);
}

}  // namespace

absl::Status ShowOps(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  ASSIGN_OR_RETURN(const v1::ListOpsResponse list, client.ListOps(OptionsOf(line)));
  Json ops = Json::array();
  std::string text;
  for (const v1::OpInfo& op : list.ops()) {
    if (!line.subject.empty() && !absl::EqualsIgnoreCase(op.name(), line.subject)) continue;
    std::vector<std::string> dtypes;
    for (const int dtype : op.dtypes()) dtypes.push_back(LastWord(v1::DataType_Name(dtype)));
    ops.push_back({{"name", op.name()},
                   {"signature", Signature(op)},
                   {"summary", op.summary()},
                   {"dtypes", dtypes}});
    text += line.subject.empty() ? fmt::format("{}\n    {}\n", Signature(op), op.summary())
                                 : fmt::format("{}\n{}\ndtypes: {}\n", Signature(op), op.summary(),
                                               fmt::join(dtypes, " "));
  }
  if (!ops.empty()) return line.json ? PrintJson({{"ops", ops}}) : Print(text);
  return Error(Reason::kUnknownOp, "unknown op {}; `tensorctl ops` lists them",
               Quote(line.subject));
}

absl::Status ShowModels(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  if (!line.subject.empty()) {
    ASSIGN_OR_RETURN(const v1::ModelInfo model, client.GetModel(line.subject, OptionsOf(line)));
    if (line.json) return PrintJson({{"models", Json::array({ToJson(model)})}});
    return Print(Summary(model) + Listed("input", model.inputs()) +
                 Listed("output", model.outputs()));
  }
  ASSIGN_OR_RETURN(const v1::ListModelsResponse list, client.ListModels(OptionsOf(line)));
  Json models = Json::array();
  std::string text;
  for (const v1::ModelInfo& model : list.models()) {
    models.push_back(ToJson(model));
    text += Summary(model);
  }
  return line.json ? PrintJson({{"models", models}}) : Print(text);
}

absl::Status ShowInfo(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client.GetServerInfo(OptionsOf(line)));
  if (line.json) return PrintJson(ToJson(info));
  fmt::print("tensord {} at {}\ndevices:\n", info.version(), line.server);
  for (const v1::DeviceInfo& device : info.devices()) {
    fmt::print("  {}{}: {}; {} of {} in use\n", device.name(),
               device.name() == info.default_device() ? " (default)" : "", device.description(),
               FormatBytes(device.memory_used()), FormatBytes(device.memory_limit()));
  }
  fmt::print("stored tensors: {}\n", info.durable() ? "durable" : "in memory only");
  fmt::print("limits:\n");
  const std::map<std::string, uint64_t> sorted(info.limits().begin(), info.limits().end());
  for (const auto& [name, limit] : sorted) {
    const bool bytes = name.ends_with("-size") || name.ends_with("-limit");
    const bool seconds = name.ends_with("-time") || name.ends_with("-lease");
    fmt::print("  {}: {}{}\n", name, bytes ? FormatBytes(limit) : std::to_string(limit),
               seconds ? " s" : "");
  }
  return absl::OkStatus();
}

absl::Status ShowHealth(const CommandLine& line) {
  CallOptions options = OptionsOf(line);
  if (!options.timeout) options.timeout = std::chrono::seconds(5);  // A probe must not hang.
  if (line.healthz.empty()) {
    ASSIGN_OR_RETURN(const Client client, Connect(line));
    RETURN_IF_ERROR(client.CheckHealth(options));
  } else {
    RETURN_IF_ERROR(CheckHealthz(line.healthz, *options.timeout));
  }
  return line.json ? PrintJson({{"status", "SERVING"}}) : Print("SERVING\n");
}

}  // namespace tensord
