#include "client/cli/commands.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include "client/cli/arguments.h"
#include "client/cli/files.h"
#include "client/cli/format.h"
#include "client/cli/npy.h"
#include "kernels/core/errors.h"
#include "kernels/core/memory.h"
#include "proto/codec.h"
#include "tensord/client.h"

namespace tensord {
namespace {

CallOptions OptionsOf(const CommandLine& line) {
  CallOptions options{line.device};
  if (line.timeout > 0) {
    options.timeout =
        std::chrono::milliseconds(static_cast<int64_t>(std::ceil(line.timeout * 1e3)));
  }
  return options;
}

absl::StatusOr<std::vector<Operand>> ParseOperands(const std::vector<std::string>& texts,
                                                   bool need_content) {
  std::vector<Operand> operands;
  for (const std::string& text : texts) {
    ASSIGN_OR_RETURN(Operand operand, ParseOperand(text));
    if (need_content && std::holds_alternative<TensorType>(operand)) {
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
        (name == names.end() && std::filesystem::exists(text, ignored))) {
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

struct GraphCall {
  v1::Graph graph;
  std::vector<Operand> operands;
};

absl::StatusOr<GraphCall> ReadGraphCall(const CommandLine& line, bool need_content) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(line.subject));
  absl::StatusOr<v1::Graph> graph = ParseGraph(text);
  if (!graph.ok()) return InContext(line.subject, graph.status());
  ASSIGN_OR_RETURN(const std::vector<std::string> ordered, InGraphOrder(*graph, line.operands));
  ASSIGN_OR_RETURN(std::vector<Operand> operands, ParseOperands(ordered, need_content));
  return GraphCall{*std::move(graph), std::move(operands)};
}

absl::Status CheckOutputFiles(const CommandLine& line, size_t results) {
  if (!line.outputs.empty() && line.outputs.size() != results) {
    return Error(Reason::kMalformed, "-o names {} for {}", Counted(line.outputs.size(), "file"),
                 Counted(results, "result"));
  }
  for (const std::string& path : line.outputs) {
    if (path != "-" && std::count(line.outputs.begin(), line.outputs.end(), path) > 1) {
      return Error(Reason::kMalformed, "two results would be written to {}", path);
    }
  }
  return absl::OkStatus();
}

// `labels` go before the printed results.
absl::Status Deliver(const CommandLine& line, const Result& result,
                     const std::vector<std::string>& labels) {
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    if (line.outputs.empty()) {
      fmt::print("{}{}", labels.at(i), Format(result.outputs[i]));
    } else {
      RETURN_IF_ERROR(WriteNpy(line.outputs.at(i), result.outputs[i]));
    }
  }
  if (line.stats) {
    const auto ms = [](const google::protobuf::Duration& duration) {
      return static_cast<double>(
                 google::protobuf::util::TimeUtil::DurationToNanoseconds(duration)) /
             1e6;
    };
    const v1::RunStats& stats = result.stats;
    fmt::print(stderr, "{}: queued {:.3f} ms, planned {:.3f} ms, computed {:.3f} ms\n",
               stats.device(), ms(stats.queued()), ms(stats.planned()), ms(stats.computed()));
  }
  return absl::OkStatus();
}

// "ATTRIBUTE_TYPE_INTS" gives "ints".
std::string LastWord(const std::string& enumerator) {
  return absl::AsciiStrToLower(enumerator.substr(enumerator.rfind('_') + 1));
}

std::string Signature(const v1::OpInfo& op) {
  std::vector<std::string> parameters;
  for (const v1::SlotInfo& input : op.inputs()) parameters.push_back(input.name());
  for (const v1::AttributeInfo& attribute : op.attributes()) {
    const std::string type = LastWord(v1::AttributeType_Name(attribute.type()));
    const std::string text = attribute.name() + "=" + absl::AsciiStrToUpper(type);
    parameters.push_back(attribute.required() ? text : "[" + text + "]");
  }
  return fmt::format("{}({})", op.name(), fmt::join(parameters, ", "));
}

}  // namespace

absl::Status RunOp(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Attributes attributes, ParseAttributes(line.attributes));
  ASSIGN_OR_RETURN(const std::vector<Operand> operands, ParseOperands(line.operands, true));
  ASSIGN_OR_RETURN(
      const Result result,
      Client(line.server).Execute(line.subject, operands, attributes, OptionsOf(line)));
  RETURN_IF_ERROR(CheckOutputFiles(line, result.outputs.size()));
  return Deliver(line, result, std::vector<std::string>(result.outputs.size()));
}

absl::Status RunGraph(const CommandLine& line) {
  ASSIGN_OR_RETURN(const GraphCall call, ReadGraphCall(line, true));
  RETURN_IF_ERROR(CheckOutputFiles(line, call.graph.outputs_size()));
  ASSIGN_OR_RETURN(const Result result,
                   Client(line.server).Run(call.graph, call.operands, OptionsOf(line)));
  std::vector<std::string> labels;
  for (const std::string& name : call.graph.outputs()) labels.push_back(name + ": ");
  return Deliver(line, result, labels);
}

absl::Status ExplainGraph(const CommandLine& line) {
  ASSIGN_OR_RETURN(const GraphCall call, ReadGraphCall(line, false));
  ASSIGN_OR_RETURN(const v1::ExplainResponse plan,
                   Client(line.server).Explain(call.graph, call.operands, OptionsOf(line)));
  if (line.dot) return WriteFile("-", {plan.dot()});
  if (plan.steps().empty()) fmt::print("no steps: nothing needs computing\n");
  for (int i = 0; i < plan.steps_size(); ++i) {
    fmt::print("step {}: {}({})\n", i + 1, plan.steps(i).primitive(),
               fmt::join(plan.steps(i).ops(), ", "));
  }
  for (int i = 0; i < std::min(plan.outputs_size(), call.graph.outputs_size()); ++i) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(plan.outputs(i)));
    fmt::print("output {}: {}\n", call.graph.outputs(i), ToString(type));
  }
  fmt::print("peak memory: {}\n", FormatBytes(plan.peak_bytes()));
  return absl::OkStatus();
}

absl::Status ShowOps(const CommandLine& line) {
  ASSIGN_OR_RETURN(const v1::ListOpsResponse list, Client(line.server).ListOps(OptionsOf(line)));
  for (const v1::OpInfo& op : list.ops()) {
    if (line.subject.empty()) {
      fmt::print("{:<27}{}\n", Signature(op), op.summary());
    } else if (absl::EqualsIgnoreCase(op.name(), line.subject)) {
      std::vector<std::string> dtypes;
      for (const int dtype : op.dtypes()) dtypes.push_back(LastWord(v1::DataType_Name(dtype)));
      fmt::print("{}\n{}\ndtypes: {}\n", Signature(op), op.summary(), fmt::join(dtypes, " "));
      return absl::OkStatus();
    }
  }
  if (line.subject.empty()) return absl::OkStatus();
  return Error(Reason::kUnknownOp, "unknown op {}; `tensorctl ops` lists them",
               Quote(line.subject));
}

absl::Status ShowInfo(const CommandLine& line) {
  ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info,
                   Client(line.server).GetServerInfo(OptionsOf(line)));
  fmt::print("tensord {} at {}\ndevices:\n", info.version(), line.server);
  for (const v1::DeviceInfo& device : info.devices()) {
    fmt::print("  {}{}: {}; {} of {} in use\n", device.name(),
               device.name() == info.default_device() ? " (default)" : "", device.description(),
               FormatBytes(device.memory_used()), FormatBytes(device.memory_limit()));
  }
  fmt::print("limits:\n");
  const std::map<std::string, uint64_t> sorted(info.limits().begin(), info.limits().end());
  for (const auto& [name, limit] : sorted) {
    const bool bytes = name.ends_with("-size") || name.starts_with("memory-");
    fmt::print("  {}: {}\n", name, bytes ? FormatBytes(limit) : std::to_string(limit));
  }
  return absl::OkStatus();
}

absl::Status ShowHealth(const CommandLine& line) {
  CallOptions options = OptionsOf(line);
  if (!options.timeout) options.timeout = std::chrono::seconds(5);  // A probe must not hang.
  RETURN_IF_ERROR(Client(line.server).CheckHealth(options));
  fmt::print("SERVING\n");
  return absl::OkStatus();
}

}  // namespace tensord
