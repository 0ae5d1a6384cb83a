// The commands that run or explain ops and graphs.
#include <algorithm>
#include <deque>
#include <filesystem>
#include <functional>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>
#include <google/protobuf/util/time_util.h>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/format.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"
#include "kernels/formats/npy.h"
#include "proto/codec.h"

namespace tensord {
namespace {

// Above this, operands are uploaded, which shows progress and takes half the server's memory.
constexpr size_t kMostBytesInARequest = 64 << 20;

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
        (name == names.end() &&
         (text.starts_with('@') || std::filesystem::exists(text, ignored)))) {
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

// What a command asks to have computed: a graph, or else the op that is its subject.
struct Work {
  CommandLine line;
  std::optional<v1::Graph> graph;
  Attributes attributes;
  std::vector<Operand> operands;

  // Of an op, as many as the command line has places for. Only the server knows the true count.
  size_t result_count() const {
    if (graph) return graph->outputs_size();
    return std::max<size_t>(line.store_as.empty() ? line.outputs.size() : line.store_as.size(), 1);
  }
  bool stores(size_t result) const {
    return result < line.store_as.size() && !line.store_as[result].empty();
  }

  size_t returned_count() const {
    return result_count() - std::ranges::count_if(line.store_as, std::not_fn(&std::string::empty));
  }

  // Through a Client or a Pipeline.
  auto Send(auto& through, const std::vector<Operand>& inputs, const CallOptions& options) const {
    return graph ? through.Run(*graph, inputs, options)
                 : through.Execute(line.subject, inputs, attributes, options);
  }
};

absl::Status CheckDestinations(const Work& work) {
  const CommandLine& line = work.line;
  if (!line.store_as.empty() && line.store_as.size() != work.result_count()) {
    return Error(Reason::kMalformed,
                 "--store-as gives {} for {}; give '' for one that is not to be stored",
                 Counted(line.store_as.size(), "name"), Counted(work.result_count(), "result"));
  }
  const size_t returned = work.returned_count();
  if (!line.outputs.empty() && line.outputs.size() != returned) {
    return Error(Reason::kMalformed, "-o names {} for {}{}", Counted(line.outputs.size(), "file"),
                 Counted(returned, "result"),
                 line.store_as.empty() ? "" : " not stored; `download` fetches a stored one");
  }
  for (const std::string& path : line.outputs) {
    if (path != "-" && std::count(line.outputs.begin(), line.outputs.end(), path) > 1) {
      return Error(Reason::kMalformed, "two results would be written to {}", path);
    }
    RETURN_IF_ERROR(CheckWritable(path));  // Before an operand has been released for nothing.
  }
  return absl::OkStatus();
}

absl::StatusOr<Work> ReadWork(const CommandLine& line) {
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
  ASSIGN_OR_RETURN(work.operands, ParseOperands(operands, /*need_content=*/line.name != "explain"));
  RETURN_IF_ERROR(CheckDestinations(work));
  return work;
}

// Storing results takes their true count, which only the server knows of an op.
absl::StatusOr<size_t> AskResultCount(const Work& work, const Session& session) {
  if (work.graph) return work.result_count();
  const CommandLine& line = work.line;
  const bool named = !line.outputs.empty() || !line.store_as.empty();
  ASSIGN_OR_RETURN(const v1::ListOpsResponse list, session.ListOps(OptionsOf(line)));
  for (const v1::OpInfo& op : list.ops()) {
    if (!absl::EqualsIgnoreCase(op.name(), line.subject)) continue;
    const size_t count = op.outputs_size();
    if (!named && !op.outputs(0).variadic()) return count;
    if (named && (op.outputs(0).variadic() || count == work.result_count())) break;
    return Error(Reason::kMalformed, "{} has {}; give -o or --store-as for each", op.name(),
                 op.outputs(0).variadic() ? "any number of results" : Counted(count, "result"));
  }
  return work.result_count();
}

// For operands or results that are too large for one message.
absl::StatusOr<Result> ComputeInPieces(const Work& work, const Session& session) {
  ASSIGN_OR_RETURN(const size_t count, AskResultCount(work, session));
  CallOptions options = OptionsOf(work.line);
  std::vector<Operand> inputs = work.operands;
  for (Operand& input : inputs) {
    if (!std::holds_alternative<Tensor>(input)) continue;
    ASSIGN_OR_RETURN(input, session.Upload(std::get<Tensor>(input), kTemporary,
                                           OptionsWithProgress(work.line, "upload")));
    options.release.push_back(std::get<RemoteTensor>(input).name);
  }
  options.store_as.resize(count);
  std::ranges::replace(options.store_as, std::string(), std::string(kTemporary));
  ASSIGN_OR_RETURN(Result result, work.Send(session, inputs, options));
  std::vector<RemoteTensor> all = std::exchange(result.stored, {});
  for (size_t i = 0; i < all.size(); ++i) {
    if (work.stores(i)) {
      result.stored.push_back(std::move(all[i]));
    } else {
      ASSIGN_OR_RETURN(Tensor tensor,
                       session.Download(all[i], OptionsWithProgress(work.line, "download")));
      result.outputs.push_back(std::move(tensor));
    }
  }
  return result;
}

absl::StatusOr<Result> Compute(const Work& work) {
  const CommandLine& line = work.line;
  const bool in_session = NeedsSession(line, work.operands);
  ASSIGN_OR_RETURN(const Client client, ConnectFor(line, in_session));
  size_t bytes = 0;
  for (const Operand& operand : work.operands) {
    if (const auto* tensor = std::get_if<Tensor>(&operand)) bytes += tensor->bytes().size();
  }
  // A call that fails for its size still releases, so there would be no second try.
  const bool at_risk = !line.release.empty() && (work.returned_count() > 0 || bytes > 0);
  if (bytes <= kMostBytesInARequest && !at_risk) {
    absl::StatusOr<Result> result = work.Send(client, work.operands, OptionsOf(line));
    const bool too_large =
        absl::IsResourceExhausted(result.status()) && ReasonOf(result.status()) <= Reason::kLimit;
    if (!too_large || !line.release.empty()) return result;
  }
  absl::StatusOr<Session> session = JoinSession(line);
  if (!session.ok() && !in_session) {
    session = client.OpenSession({.timeout = OptionsOf(line).timeout});
  }
  RETURN_IF_ERROR(session.status());
  return ComputeInPieces(work, *session);
}

absl::Status Deliver(const Work& work, const Result& result) {
  const CommandLine& line = work.line;
  size_t returned = 0;
  size_t stored = 0;
  const size_t count = result.outputs.size() + result.stored.size();
  if (!line.outputs.empty() && line.outputs.size() != result.outputs.size()) {
    return Error(Reason::kMalformed, "-o names {} for {}", Counted(line.outputs.size(), "file"),
                 Counted(result.outputs.size(), "result"));
  }
  for (size_t i = 0; i < count; ++i) {
    if (work.stores(i)) {
      fmt::print("{}", Format(result.stored.at(stored++)));
    } else if (const Tensor& tensor = result.outputs.at(returned++); line.outputs.empty()) {
      fmt::print("{}{}", work.graph ? work.graph->outputs(static_cast<int>(i)) + ": " : "",
                 Format(tensor));
    } else {
      RETURN_IF_ERROR(WriteNpy(line.outputs.at(returned - 1), tensor));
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

struct Step {
  std::string place;  // "line 3"
  Work work;
};

std::filesystem::path Canonical(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

absl::StatusOr<Work> ReadStep(const std::string& command,
                              std::set<std::filesystem::path>& written) {
  ASSIGN_OR_RETURN(const CommandLine line, ParseStreamLine(command));
  for (const std::string& operand : line.operands) {
    if (!written.contains(Canonical(operand.substr(operand.find_last_of("=:") + 1)))) continue;
    return Error(Reason::kMalformed,
                 "{} would be read before an earlier line has written it; pass that result on with "
                 "--store-as",
                 Quote(operand));
  }
  for (const std::string& path : line.outputs) {
    if (path != "-") written.insert(Canonical(path));
  }
  return ReadWork(line);
}

// All of them, so that a mistake in any is found before the first is sent.
absl::StatusOr<std::vector<Step>> ReadSteps(const CommandLine& line) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(line.subject.empty() ? "-" : line.subject));
  std::vector<Step> steps;
  std::set<std::filesystem::path> written;
  int number = 0;
  for (const absl::string_view raw : absl::StrSplit(text, '\n')) {
    const std::string place = fmt::format("line {}", ++number);
    const std::string command(absl::StripAsciiWhitespace(raw));
    if (command.empty() || command.starts_with('#')) continue;
    absl::StatusOr<Work> work = ReadStep(command, written);
    if (!work.ok()) return InContext(place, work.status());
    steps.push_back({place, *std::move(work)});
  }
  return steps;
}

}  // namespace

absl::Status Run(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Work work, ReadWork(line));
  ASSIGN_OR_RETURN(const Result result, Compute(work));
  return Deliver(work, result);
}

absl::Status RunStream(const CommandLine& line) {
  constexpr size_t kAhead = 64;  // Replies that may wait to be printed.
  ASSIGN_OR_RETURN(const std::vector<Step> steps, ReadSteps(line));
  const auto needs_session = [](const Step& step) {
    return NeedsSession(step.work.line, step.work.operands);
  };
  ASSIGN_OR_RETURN(const Client client,
                   ConnectFor(line, std::ranges::any_of(steps, needs_session)));
  Pipeline pipeline = client.OpenPipeline(OptionsOf(line));
  std::deque<Pipeline::Reply> replies;
  size_t failures = 0;
  for (size_t sent = 0, done = 0; done < steps.size(); ++done, replies.pop_front()) {
    for (; sent < std::min(steps.size(), done + kAhead); ++sent) {
      const Work& work = steps[sent].work;
      CallOptions options = OptionsOf(work.line);
      options.needs_previous = !line.keep_going;
      replies.push_back(work.Send(pipeline, work.operands, options));
    }
    const absl::StatusOr<Result> result = replies.front().get();
    absl::Status status = InContext(
        steps[done].place, result.ok() ? Deliver(steps[done].work, *result) : result.status());
    if (status.ok()) continue;
    if (!line.keep_going || ReasonOf(status) == Reason::kUnspecified) return status;
    fmt::print(stderr, "tensorctl: {}\n", std::string(status.message()));
    ++failures;
  }
  return failures == 0 ? absl::OkStatus()
                       : Error(Reason::kValue, "{} failed", Counted(failures, "line"));
}

absl::Status ExplainGraph(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Work work, ReadWork(line));
  const v1::Graph& graph = work.graph.value();
  ASSIGN_OR_RETURN(const Client client, ConnectFor(line, NeedsSession(line, work.operands)));
  ASSIGN_OR_RETURN(const v1::ExplainResponse plan,
                   client.Explain(graph, work.operands, OptionsOf(line)));
  if (line.dot) return WriteFile("-", {plan.dot()});
  if (plan.steps().empty()) fmt::print("no steps: nothing needs computing\n");
  for (int i = 0; i < plan.steps_size(); ++i) {
    fmt::print("step {}: {}({})\n", i + 1, plan.steps(i).primitive(),
               fmt::join(plan.steps(i).ops(), ", "));
  }
  for (int i = 0; i < std::min(plan.outputs_size(), graph.outputs_size()); ++i) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(plan.outputs(i)));
    fmt::print("output {}: {}\n", graph.outputs(i), ToString(type));
  }
  fmt::print("peak memory: {}\n", FormatBytes(plan.peak_bytes()));
  return absl::OkStatus();
}

}  // namespace tensord
