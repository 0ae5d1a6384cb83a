#include "server/onnx/config.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "kernels/core/files.h"
#include "proto/text_errors.h"

namespace tensord::onnx {
namespace {

absl::Status Refused(std::string_view setting) {
  return Error(Reason::kValue, "the setting {} is not supported", Quote(setting));
}

absl::Status Check(const Config& config, const std::string& folder_name) {
  if (config.has_name() && config.name() != folder_name) {
    return Error(Reason::kValue, "its name is {}, and that of its folder is {}",
                 Quote(config.name()), Quote(folder_name));
  }
  if (!config.platform().empty() && config.platform() != "onnxruntime_onnx") {
    return Refused("platform: " + config.platform());
  }
  if (!config.backend().empty() && config.backend() != "onnxruntime") {
    return Refused("backend: " + config.backend());
  }
  if (!config.runtime().empty()) return Refused("runtime");
  if (config.model_transaction_policy().decoupled()) return Refused("decoupled");
  if (config.default_model_filename().find('/') != std::string::npos) {
    return Error(Reason::kValue, "default_model_filename must be the name of a file, not a path");
  }
  for (const auto* ports : {&config.input(), &config.output()}) {
    for (const Config::Port& port : *ports) {
      if (port.has_reshape()) return Refused("reshape");
      if (port.is_shape_tensor()) return Refused("is_shape_tensor");
      if (port.allow_ragged_batch()) return Refused("allow_ragged_batch");
      if (port.is_non_linear_format_io()) return Refused("is_non_linear_format_io");
    }
  }
  return absl::OkStatus();
}

// Older releases of protobuf can skip a list only if it follows a colon, which Triton's own
// examples leave out, and is not empty. Nor can they skip a message with commas between its fields.
// The lines keep their numbers.
std::string Skippable(const std::string& text, TextErrors& errors) {
  using Tokenizer = google::protobuf::io::Tokenizer;
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&stream, &errors);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string result;
  size_t last_name = 0;
  std::string brackets = "{";
  while (tokens.Next()) {
    const auto& [previous, current] = std::tie(tokens.previous(), tokens.current());
    result.append(current.line - previous.line, '\n');
    if (current.text == "[" || current.text == "{") brackets += current.text;
    if ((current.text == "]" || current.text == "}") && brackets.size() > 1) brackets.pop_back();
    if ((current.text == "," || current.text == ";") && brackets.back() == '{') continue;
    if (previous.text == "[" && current.text == "]") {
      const auto name = result.begin() + static_cast<ptrdiff_t>(last_name);
      result.erase(std::remove_if(name, result.end(), [](char c) { return c != '\n'; }),
                   result.end());
      continue;
    }
    if (current.type == Tokenizer::TYPE_IDENTIFIER) last_name = result.size();
    result += previous.type == Tokenizer::TYPE_IDENTIFIER && current.text == "[" ? ":" : " ";
    result += current.text;
  }
  return result;
}

// Its index among `ports`.
absl::StatusOr<size_t> Find(const Config::Port& listed, std::string_view kind,
                            const std::vector<Model::Port>& ports) {
  const auto port = std::ranges::find(ports, listed.name(), &Model::Port::name);
  if (port == ports.end()) {
    return Error(Reason::kValue, "the model has no {} {}", kind, Quote(listed.name()));
  }
  const std::string& type = inference::DataType_Name(listed.data_type());
  const std::string dtype = absl::StrReplaceAll(absl::AsciiStrToLower(type),
                                                {{"type_", ""}, {"fp", "float"}, {"bf", "bfloat"}});
  if (listed.has_data_type() && dtype != NameOf(port->dtype)) {
    return Error(Reason::kDType, "{} {} is {}, and the model's is {}", kind, Quote(port->name),
                 type, ToString(*port));
  }
  return port - ports.begin();
}

}  // namespace

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = 1 << 20;
  if (std::filesystem::file_size(path) > kMaxBytes) {
    return Error(Reason::kLimit, "{} is past 1 MiB", path.string());
  }
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  Config config;
  TextErrors errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(Skippable(text, errors), &config) || !errors.first.empty()) {
    return Error(Reason::kMalformed, "{}: {}", path.string(), errors.first);
  }
  // The parser warns of each unknown field: Message type "T" has no field named "F".
  for (const std::string& warning : errors.warnings) {
    const std::vector<std::string> parts = absl::StrSplit(warning, '"');
    if (parts.size() == 5 && !parts[1].ends_with("Unread")) {
      return InContext(path.string(), Refused(parts[3]));
    }
  }
  RETURN_IF_ERROR(InContext(path.string(), Check(config, path.parent_path().filename())));
  return config;
}

std::string FileNameOf(const Config& config) {
  return config.default_model_filename().empty() ? "model.onnx" : config.default_model_filename();
}

void KeepChosenVersions(const Config& config, std::map<int64_t, std::filesystem::path>& files) {
  const Config::VersionPolicy& policy = config.version_policy();
  while (policy.has_latest() && files.size() > policy.latest().num_versions()) {
    files.erase(files.begin());
  }
  std::erase_if(files, [&](const auto& file) {
    return policy.has_specific() &&
           std::ranges::count(policy.specific().versions(), file.first) == 0;
  });
}

absl::Status Configure(const Config& config, Model& model) {
  for (const Config::Port& input : config.input()) {
    RETURN_IF_ERROR(Find(input, "input", model.inputs).status());
  }
  model.max_batch_size = std::max(config.max_batch_size(), 0);
  if (config.output().empty()) return absl::OkStatus();
  std::vector<size_t> chosen;
  std::vector<Model::Port> outputs;
  for (const Config::Port& output : config.output()) {
    ASSIGN_OR_RETURN(chosen.emplace_back(), Find(output, "output", model.outputs));
    outputs.push_back(model.outputs[chosen.back()]);
  }
  model.outputs = std::move(outputs);
  model.trace = [all = std::move(model.trace), chosen](Tracer& tracer, Arrays inputs) {
    const Arrays results = all(tracer, std::move(inputs));
    Arrays some;
    for (const size_t index : chosen) some.push_back(results[index]);
    return some;
  };
  return absl::OkStatus();
}

}  // namespace tensord::onnx
