#include "client/cli/work.h"

#include <filesystem>

#include <fmt/ranges.h>

#include "client/cli/arguments.h"
#include "client/cli/connect.h"
#include "client/cli/results.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "proto/codec.h"
#include "proto/onnx_file.h"

namespace tensord {
namespace {

// Those of a graph or a model, in order.
struct Inputs {
  std::vector<std::string> names;
  // Empty unless they are declared.
  std::vector<std::optional<DType>> dtypes;
};

absl::StatusOr<std::vector<Operand>> ParseOperands(const std::vector<std::string>& texts,
                                                   const Inputs& inputs, const CommandLine& line) {
  std::vector<Operand> operands;
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::optional<DType> declared = inputs.dtypes.empty() ? std::nullopt : inputs.dtypes[i];
    absl::StatusOr<Operand> operand = ParseOperand(texts[i], line.table, declared);
    RETURN_IF_ERROR(InContext(declared ? "input " + Quote(inputs.names[i]) : "", operand.status()));
    if (line.name != "explain" && std::holds_alternative<TensorType>(*operand)) {
      return Error(Reason::kMalformed,
                   "{} is a type with no values; for values, put a colon after the dtype",
                   Quote(texts[i]));
    }
    operands.push_back(*std::move(operand));
  }
  return operands;
}

// Puts NAME=OPERAND in the place of the graph's input of that name, and the others in those left.
absl::StatusOr<std::vector<std::string>> InGraphOrder(const Work& work,
                                                      const std::vector<std::string>& names) {
  const std::vector<std::string>& texts = work.line.operands;
  const std::string_view kind = work.model ? "model" : "graph";
  if (texts.size() != names.size()) {
    return Error(Reason::kMalformed, "the {} has {} ({}), but {} came", kind,
                 Counted(names.size(), "input"), fmt::join(names, ", "), texts.size());
  }
  std::vector<std::string> ordered(texts.size());
  std::vector<std::string> unnamed;
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    const auto name = std::ranges::find(names, text.substr(0, equals));
    std::error_code ignored;
    if (equals == std::string::npos ||
        (name == names.end() &&
         (text.starts_with('@') || std::filesystem::exists(SplitMember(text).path, ignored)))) {
      unnamed.push_back(text);
    } else if (name == names.end()) {
      return Error(Reason::kMalformed, "the {} has no input {}; it has: {}", kind,
                   Quote(text.substr(0, equals)), fmt::join(names, ", "));
    } else if (std::string& place = ordered[name - names.begin()]; place.empty()) {
      place = text.substr(equals + 1);
    } else {
      return Error(Reason::kMalformed, "the input {} is given twice", Quote(*name));
    }
  }
  auto next = unnamed.begin();
  for (std::string& place : ordered) {
    if (place.empty() && next != unnamed.end()) place = *next++;
  }
  return ordered;
}

absl::Status CheckDestinations(const Work& work) {
  const CommandLine& line = work.line;
  if (!line.store_as.empty() && line.store_as.size() != work.result_count()) {
    return Error(Reason::kMalformed,
                 "--store-as gives {} for {}; give '' for one that is not to be stored",
                 Counted(line.store_as.size(), "name"), Counted(work.result_count(), "result"));
  }
  const size_t returned = work.returned_count();
  const bool fits = WritesOneArchive(line) ? returned > 0 : line.outputs.size() == returned;
  if (!line.outputs.empty() && !fits) {
    return Error(Reason::kMalformed, "-o names {} for {}{}", Counted(line.outputs.size(), "file"),
                 Counted(returned, "result"),
                 line.store_as.empty() ? "; an .npz or .safetensors file takes any number"
                                       : " not stored; `download` fetches a stored one");
  }
  return absl::OkStatus();
}

absl::StatusOr<Inputs> ReadGraph(Work& work) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(work.line.subject));
  absl::StatusOr<v1::Graph> parsed = ParseGraph(text);
  if (!parsed.ok()) return InContext(work.line.subject, parsed.status());
  const v1::Graph& graph = work.graph.emplace(*std::move(parsed));
  work.output_names = {graph.outputs().begin(), graph.outputs().end()};
  return Inputs{{graph.inputs().begin(), graph.inputs().end()}};
}

absl::StatusOr<Inputs> ReadOnnx(Work& work, const Client& client) {
  const CommandLine& line = work.line;
  ASSIGN_OR_RETURN(v1::GetServerInfoResponse info, client.GetServerInfo(OptionsOf(line)));
  ASSIGN_OR_RETURN(WholeOnnx file,
                   ReadWholeOnnx(line.subject, (*info.mutable_limits())["max-message-size"]));
  work.model = OnnxFile{std::move(file.bytes)};
  // The server says best why it is no model.
  if (file.outputs.empty()) RETURN_IF_ERROR(InContext(line.subject, work.Explain(client).status()));
  work.output_names = std::move(file.outputs);
  Inputs inputs;
  for (const auto& [name, dtype] : file.inputs) {
    inputs.names.push_back(name);
    inputs.dtypes.push_back(dtype);
  }
  return inputs;
}

absl::StatusOr<Inputs> FindModel(Work& work, const Client& client) {
  ASSIGN_OR_RETURN(const v1::ModelInfo model,
                   client.GetModel(work.line.subject, OptionsOf(work.line)));
  // By its version, so that a newer one cannot come between this call and the next.
  work.model = fmt::format("{}/{}", model.name(), model.version());
  for (const v1::PortInfo& output : model.outputs()) work.output_names.push_back(output.name());
  Inputs inputs;
  for (const v1::PortInfo& input : model.inputs()) {
    inputs.names.push_back(input.name());
    ASSIGN_OR_RETURN(inputs.dtypes.emplace_back(), Decode(input.dtype()));
  }
  return inputs;
}

absl::StatusOr<Inputs> ReadSubject(Work& work, const Client& client) {
  const CommandLine& line = work.line;
  if (line.subject.ends_with(".onnx")) return ReadOnnx(work, client);
  if (line.name == "call") return FindModel(work, client);
  std::error_code ignored;
  const bool is_file =
      line.subject == "-" || (std::filesystem::exists(line.subject, ignored) &&
                              !std::filesystem::is_directory(line.subject, ignored));
  if (line.name == "graph" || is_file) return ReadGraph(work);
  absl::StatusOr<Inputs> inputs = FindModel(work, client);
  if (ReasonOf(inputs.status()) != Reason::kModelNotFound) return inputs;
  return Error(Reason::kModelNotFound, "there is no file {}, and {}", Quote(line.subject),
               std::string(inputs.status().message()));
}

}  // namespace

absl::StatusOr<v1::ExplainResponse> Work::Explain(const Client& client) const {
  if (graph) return client.Explain(*graph, operands, OptionsOf(line));
  return client.ExplainModel(model.value(), operands, OptionsOf(line));
}

absl::StatusOr<Work> ReadWork(const CommandLine& line, const Client& client) {
  RETURN_IF_ERROR(CheckOutputs(line));
  Work work{line};
  Inputs inputs;
  std::vector<std::string> operands = line.operands;
  if (line.name == "run") {
    ASSIGN_OR_RETURN(work.attributes, ParseAttributes(line.attributes));
  } else {
    ASSIGN_OR_RETURN(inputs, ReadSubject(work, client));
    ASSIGN_OR_RETURN(operands, InGraphOrder(work, inputs.names));
  }
  RETURN_IF_ERROR(CheckDestinations(work));
  ASSIGN_OR_RETURN(work.operands, ParseOperands(operands, inputs, line));
  return work;
}

}  // namespace tensord
