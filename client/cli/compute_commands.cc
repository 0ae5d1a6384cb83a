// The commands that run or explain ops, graphs and models.
#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>
#include <google/protobuf/util/time_util.h>
#include <nlohmann/json.hpp>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/connect.h"
#include "client/cli/results.h"
#include "client/cli/work.h"
#include "kernels/core/errors.h"
#include "kernels/core/files.h"
#include "kernels/core/memory.h"
#include "proto/codec.h"
#include "tensord/graph_builder.h"

namespace tensord {
namespace {

// Above this, operands are uploaded, which shows progress and takes half the server's memory.
constexpr size_t kMostBytesInARequest = 64 << 20;

// The server's ops, fetched when one is first asked for.
class Ops {
 public:
  // Null for a graph or a model, and for an unknown op, which the call itself will report.
  absl::StatusOr<const v1::OpInfo*> Of(const Work& work, const Client& client) {
    if (!work.is_op()) return nullptr;
    if (list_.ops().empty()) {
      ASSIGN_OR_RETURN(list_, client.ListOps(OptionsOf(work.line)));
    }
    for (const v1::OpInfo& op : list_.ops()) {
      if (absl::EqualsIgnoreCase(op.name(), work.line.subject)) return &op;
    }
    return nullptr;
  }

 private:
  v1::ListOpsResponse list_;
};

// Storing results takes their true count, which only the server knows of an op.
absl::StatusOr<size_t> CountResults(const Work& work, const v1::OpInfo* op) {
  if (op == nullptr) return work.result_count();
  const CommandLine& line = work.line;
  const bool one_each =
      !line.store_as.empty() || (!line.outputs.empty() && !WritesOneArchive(line));
  const bool variadic = op->outputs(0).variadic();
  const size_t count = op->outputs_size();
  if (!one_each && !variadic) return count;
  if (one_each && (variadic || count == work.result_count())) return work.result_count();
  return Error(Reason::kMalformed, "{} has {}; give -o or --store-as for each", op->name(),
               variadic ? "any number of results" : Counted(count, "result"));
}

// What the server says that the work would give. An op is asked about as a graph of one node.
absl::StatusOr<v1::ExplainResponse> Foresee(const Work& work, const Client& client, Ops& ops) {
  if (!work.is_op()) return work.Explain(client);
  ASSIGN_OR_RETURN(const v1::OpInfo* op, ops.Of(work, client));
  ASSIGN_OR_RETURN(const size_t count, CountResults(work, op));
  GraphBuilder builder;
  std::vector<GraphOperand> uses;
  std::vector<Operand> given;
  for (const Operand& operand : work.operands) {
    GraphOperand& use = uses.emplace_back(std::nullopt);
    if (std::holds_alternative<std::nullopt_t>(operand)) continue;
    use = builder.Input(fmt::format("x{}", given.size()));
    given.push_back(operand);
  }
  const std::vector<GraphValue> results =
      builder.ApplyN(count, work.line.subject, uses, work.attributes);
  for (size_t i = 0; i < count; ++i) builder.Output(fmt::format("y{}", i), results[i]);
  ASSIGN_OR_RETURN(const v1::Graph graph, builder.Build());
  return client.Explain(graph, given, OptionsOf(work.line));
}

// So that nothing is computed, or released, for a result that its file cannot hold.
absl::Status CheckResultsWillFit(const Work& work, const Client& client, Ops& ops) {
  const absl::StatusOr<v1::ExplainResponse> plan = Foresee(work, client, ops);
  // The call itself says best what is wrong with it.
  if (!plan.ok()) return absl::IsInvalidArgument(plan.status()) ? absl::OkStatus() : plan.status();
  std::vector<TensorType> types;
  for (int i = 0; i < plan->outputs_size(); ++i) {
    if (work.stores(i)) continue;
    ASSIGN_OR_RETURN(types.emplace_back(), DecodeExplainedType(plan->outputs(i)));
  }
  return CheckFit(work.line, types);
}

// For operands or results that are too large for one message.
absl::StatusOr<Result> ComputeInPieces(const Work& work, const Session& session, Ops& ops) {
  ASSIGN_OR_RETURN(const v1::OpInfo* op, ops.Of(work, session));
  ASSIGN_OR_RETURN(const size_t count, CountResults(work, op));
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

absl::StatusOr<Result> Compute(const Work& work, const Client& client, Ops& ops) {
  const CommandLine& line = work.line;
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
  if (!session.ok() && !NeedsSession(line, work.operands)) {
    session = client.OpenSession({.timeout = OptionsOf(line).timeout});
  }
  RETURN_IF_ERROR(session.status());
  return ComputeInPieces(work, *session, ops);
}

// `op` may be null if the name will not be used.
std::string NameOfResult(const Work& work, const v1::OpInfo* op, int index) {
  if (!work.is_op()) return work.output_names.at(index);
  if (op == nullptr) return "";
  const v1::SlotInfo& first = op->outputs(0);
  return first.variadic() ? fmt::format("{}_{}", first.name(), index) : op->outputs(index).name();
}

double Milliseconds(const google::protobuf::Duration& duration) {
  return static_cast<double>(google::protobuf::util::TimeUtil::DurationToNanoseconds(duration)) /
         1e6;
}

absl::Status Report(const Work& work, const v1::OpInfo* op, const Result& result, Json more) {
  std::vector<NamedResult> named;
  size_t returned = 0;
  size_t stored = 0;
  for (int i = 0; i < std::ssize(result.outputs) + std::ssize(result.stored); ++i) {
    if (work.stores(i)) {
      named.push_back({NameOfResult(work, op, i), result.stored.at(stored++)});
    } else {
      named.push_back({NameOfResult(work, op, i), result.outputs.at(returned++)});
    }
  }
  const v1::RunStats& stats = result.stats;
  const double queued = Milliseconds(stats.queued());
  const double planned = Milliseconds(stats.planned());
  const double computed = Milliseconds(stats.computed());
  if (work.line.stats && work.line.json) {
    more["stats"] = {{"device", stats.device()},
                     {"queued_ms", queued},
                     {"planned_ms", planned},
                     {"computed_ms", computed}};
  } else if (work.line.stats) {
    fmt::print(stderr, "{}: queued {:.3f} ms, planned {:.3f} ms, computed {:.3f} ms\n",
               stats.device(), queued, planned, computed);
  }
  return Deliver(work.line, named, more);
}

struct StreamLine {
  int number;  // Of its line.
  Work work;
  const v1::OpInfo* op = nullptr;
};

absl::Status AtLine(int number, const absl::Status& status) {
  return InContext(fmt::format("line {}", number), status);
}

absl::StatusOr<Work> ReadWork(const std::string& command, const CommandLine& stream,
                              const Client& client, std::set<std::filesystem::path>& written) {
  ASSIGN_OR_RETURN(CommandLine line, ParseStreamLine(command));
  line.json = stream.json;
  line.timeout = stream.timeout;
  for (const std::string& operand : line.operands) {
    const std::string path = SplitMember(operand).path;
    if (!written.contains(Canonical(path)) &&
        !written.contains(Canonical(path.substr(path.find_last_of("=:") + 1)))) {
      continue;
    }
    return Error(Reason::kMalformed,
                 "{} would be read before an earlier line has written it; pass that result on with "
                 "--store-as",
                 Quote(operand));
  }
  for (const std::string& path : line.outputs) {
    if (path != "-") written.insert(Canonical(path));
  }
  return ReadWork(line, client);
}

// All of them, so that a mistake in any is found before the first is sent.
absl::StatusOr<std::vector<StreamLine>> ReadStream(const CommandLine& line) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(line.subject.empty() ? "-" : line.subject));
  ASSIGN_OR_RETURN(const Client client, Connect(line));
  std::vector<StreamLine> steps;
  std::set<std::filesystem::path> written;
  int number = 0;
  for (const absl::string_view raw : absl::StrSplit(text, '\n')) {
    ++number;
    const std::string command(absl::StripAsciiWhitespace(raw));
    if (command.empty() || command.starts_with('#')) continue;
    absl::StatusOr<Work> work = ReadWork(command, line, client, written);
    if (!work.ok()) return AtLine(number, work.status());
    steps.push_back({number, *std::move(work)});
  }
  return steps;
}

}  // namespace

absl::Status Run(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client sessionless, Connect(line));
  ASSIGN_OR_RETURN(const Work work, ReadWork(line, sessionless));
  ASSIGN_OR_RETURN(const Client client, ConnectFor(line, NeedsSession(line, work.operands)));
  Ops ops;
  if (MayNotFit(line)) RETURN_IF_ERROR(CheckResultsWillFit(work, client, ops));
  ASSIGN_OR_RETURN(const v1::OpInfo* op, UsesNames(line) ? ops.Of(work, client) : nullptr);
  ASSIGN_OR_RETURN(const Result result, Compute(work, client, ops));
  return Report(work, op, result, Json::object());
}

absl::Status RunStream(const CommandLine& line) {
  constexpr size_t kAhead = 64;  // Replies that may wait to be printed.
  ASSIGN_OR_RETURN(std::vector<StreamLine> steps, ReadStream(line));
  const auto needs_session = [](const StreamLine& step) {
    return NeedsSession(step.work.line, step.work.operands);
  };
  ASSIGN_OR_RETURN(const Client client,
                   ConnectFor(line, std::ranges::any_of(steps, needs_session)));
  Ops ops;
  for (StreamLine& step : steps) {
    if (!UsesNames(step.work.line)) continue;
    ASSIGN_OR_RETURN(step.op, ops.Of(step.work, client));
  }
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
    const StreamLine& step = steps[done];
    absl::Status status = AtLine(
        step.number, result.ok() ? Report(step.work, step.op, *result, {{"line", step.number}})
                                 : result.status());
    if (status.ok()) continue;
    if (!line.keep_going || ReasonOf(status) == Reason::kUnspecified) return status;
    fmt::print(stderr, "tensorctl: {}\n", std::string(status.message()));
    ++failures;
  }
  return failures == 0 ? absl::OkStatus()
                       : Error(Reason::kValue, "{} failed", Counted(failures, "line"));
}

absl::Status ExplainGraph(const CommandLine& line) {
  ASSIGN_OR_RETURN(const Client sessionless, Connect(line));
  ASSIGN_OR_RETURN(const Work work, ReadWork(line, sessionless));
  const std::vector<std::string>& names = work.output_names;
  ASSIGN_OR_RETURN(const Client client, ConnectFor(line, NeedsSession(line, work.operands)));
  ASSIGN_OR_RETURN(const v1::ExplainResponse plan, work.Explain(client));
  if (line.dot) return line.json ? PrintJson({{"dot", plan.dot()}}) : Print(plan.dot());
  Json json = {{"steps", Json::array()},
               {"tensors", Json::array()},
               {"peak_bytes", plan.peak_bytes()},
               {"partial", plan.partial()}};
  std::string text =
      plan.steps().empty() && !plan.partial() ? "no steps: nothing needs computing\n" : "";
  for (const v1::Step& step : plan.steps()) {
    json["steps"].push_back({{"primitive", step.primitive()}, {"ops", step.ops()}});
    text += fmt::format("step {}: {}({})\n", json["steps"].size(), step.primitive(),
                        fmt::join(step.ops(), ", "));
  }
  if (plan.partial()) text += "later steps depend on the data, as does each extent of -1\n";
  for (int i = 0; i < std::min(plan.outputs_size(), static_cast<int>(names.size())); ++i) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeExplainedType(plan.outputs(i)));
    json["tensors"].push_back(Describe(names[i], type));
    text += fmt::format("output {}: {}\n", absl::Utf8SafeCHexEscape(names[i]), ToString(type));
  }
  if (!plan.partial() || !plan.steps().empty()) {
    text += fmt::format("peak memory{}: {}\n", plan.partial() ? " until then" : "",
                        FormatBytes(plan.peak_bytes()));
  }
  return line.json ? PrintJson(json) : Print(text);
}

}  // namespace tensord
