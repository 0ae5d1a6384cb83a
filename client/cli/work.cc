#include "client/cli/work.h"

#include <filesystem>

#include <fmt/ranges.h>

#include "client/cli/arguments.h"
#include "client/cli/results.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"

namespace tensord {
namespace {

absl::StatusOr<std::vector<Operand>> ParseOperands(const std::vector<std::string>& texts,
                                                   const CommandLine& line) {
  std::vector<Operand> operands;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(Operand operand, ParseOperand(text, line.table));
    if (line.name != "explain" && std::holds_alternative<TensorType>(operand)) {
      return Error(Reason::kMalformed,
                   "{} is a type with no values; for values, put a colon after the dtype",
                   Quote(text));
    }
    operands.push_back(std::move(operand));
  }
  return operands;
}

// Puts NAME=OPERAND in the place of the graph's input of that name, and the others in those left.
absl::StatusOr<std::vector<std::string>> InGraphOrder(const v1::Graph& graph,
                                                      const std::vector<std::string>& texts) {
  const auto& names = graph.inputs();
  if (std::ssize(texts) != names.size()) {
    return Error(Reason::kMalformed, "the graph has {} ({}), but {} came",
                 Counted(names.size(), "input"), fmt::join(names, ", "), texts.size());
  }
  std::vector<std::string> ordered(texts.size());
  std::vector<std::string> unnamed;
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    const auto name = std::find(names.begin(), names.end(), text.substr(0, equals));
    std::error_code ignored;
    if (equals == std::string::npos ||
        (name == names.end() &&
         (text.starts_with('@') || std::filesystem::exists(SplitMember(text).path, ignored)))) {
      unnamed.push_back(text);
    } else if (name == names.end()) {
      return Error(Reason::kMalformed, "the graph has no input {}; it has: {}",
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

}  // namespace

absl::StatusOr<Work> ReadWork(const CommandLine& line) {
  RETURN_IF_ERROR(CheckOutputs(line));
  Work work{line};
  std::vector<std::string> operands = line.operands;
  if (line.name == "run") {
    ASSIGN_OR_RETURN(work.attributes, ParseAttributes(line.attributes));
  } else {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(line.subject));
    absl::StatusOr<v1::Graph> graph = ParseGraph(text);
    if (!graph.ok()) return InContext(line.subject, graph.status());
    ASSIGN_OR_RETURN(operands, InGraphOrder(*graph, line.operands));
    work.graph = *std::move(graph);
  }
  RETURN_IF_ERROR(CheckDestinations(work));
  ASSIGN_OR_RETURN(work.operands, ParseOperands(operands, line));
  return work;
}

}  // namespace tensord
