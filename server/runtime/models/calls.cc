#include "server/runtime/models/calls.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "kernels/graph/infer.h"
#include "server/runtime/models/tracer.h"

namespace tensord {
namespace {

const std::string& ReferenceOf(const Graph::Node& node) {
  return std::get<std::string>(node.attributes.at("model").value);
}

Arrays TraceCall(const Graph::Node& node, Tracer& tracer, Arrays arguments) {
  // If the request names only the model, the caller knows of no node.
  const bool is_named = node.origin == nullptr && !node.names.empty();
  tracer.SetOrigin(node.position, is_named ? node.Describe() : "");
  Arrays results = tracer.Call(ReferenceOf(node), std::move(arguments));
  if (!node.names.empty()) OrFail(node.CheckResultCount(results.size()));
  return results;
}

absl::StatusOr<Recording> Trace(const Graph& graph, Tracer& tracer) try {
  Arrays values = tracer.TakeInputs();
  // A value is dropped after its last use, so that a part that runs early need not keep it.
  std::vector<size_t> uses(graph.ValueNames().size());
  for (const Graph::Output& output : graph.outputs) ++uses[output.value];
  for (const Graph::Node& node : graph.nodes) {
    for (const Graph::Operand& operand : node.operands) {
      if (const auto* used = std::get_if<Graph::Reference>(&operand)) ++uses[used->value];
    }
  }
  const auto use = [&](size_t value) {
    return --uses[value] > 0 ? values[value] : std::move(values[value]);
  };

  Arrays unnamed;
  for (const Graph::Node& node : graph.nodes) {
    Arrays operands;
    for (const Graph::Operand& operand : node.operands) {
      Array& x = operands.emplace_back();
      if (const auto* used = std::get_if<Graph::Reference>(&operand)) x = use(used->value);
      if (const auto* constant = std::get_if<Tensor>(&operand)) x = tracer.Constant(*constant);
      if (const auto* number = std::get_if<Scalar>(&operand)) x = *number;
    }
    Arrays results = node.op->calls_a_model ? TraceCall(node, tracer, std::move(operands))
                                            : tracer.Replay(node, operands);
    tracer.SetOrigin(node.position, "");
    std::ranges::move(results, std::back_inserter(node.names.empty() ? unnamed : values));
  }
  Arrays outputs;
  for (const Graph::Output& output : graph.outputs) outputs.push_back(use(output.value));
  std::ranges::move(unnamed, std::back_inserter(outputs));
  return tracer.Finish(outputs);
} catch (const TraceFailure& failure) {
  return InContext(tracer.origin(), failure.status);
} catch (const std::out_of_range&) {
  return InContext(tracer.origin(),
                   Error(Reason::kShape, "an input or an attribute has too few entries"));
}

// The caller of a part of a job. The request's tensors are its first operands.
class PartCaller final : public Caller {
 public:
  explicit PartCaller(const Contents& contents) : contents_(contents) {}

  absl::Status Check(size_t operand) const override { return contents_.Check(operand); }
  absl::Status Read(size_t operand, DType dtype, Buffer& elements) const override {
    return contents_.Read(operand, dtype, elements);
  }
  void Drop() override {}
  absl::StatusOr<ReplyCost> CostOfReply(std::span<const Plan::Output> outputs,
                                        std::span<const Destination> destinations) const override {
    size_t bytes = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      bytes += destinations[i].host ? outputs[i].type.bytes() : 0;
    }
    return ReplyCost{bytes, 0};
  }

 private:
  const Contents& contents_;
};

class Host final : public TraceHost {
 public:
  // Without `contents`, nothing can run.
  Host(const Request& request, const Contents* contents, std::string_view device)
      : request_(request), contents_(contents), device_(device) {}

  absl::StatusOr<std::vector<Result>> Run(Recording part,
                                          std::span<const Destination> destinations) override {
    needs_data = true;
    if (contents_ == nullptr) return absl::InternalError("an explanation has no data");
    // Any number of parts may follow.
    RETURN_IF_ERROR(relay.ToStatus(request_.ticket->Reserve(Lane::kLong)));
    if (!before_parts_) before_parts_.emplace(request_.ticket->Asked(), reserved_);
    const Program program(std::move(part.graph));
    PartCaller caller(*contents_);
    Outcome<JobResults> outcome = RunJob(
        request_, {program, "", part.operands, {.device = device_, .kept = destinations}, caller});
    RETURN_IF_ERROR(relay.ToStatus(outcome.WithoutValue()));
    JobResults results = *std::move(outcome);
    part.operands.clear();
    request_.ticket->AskOnlyFor(before_parts_->first);
    reserved_ = before_parts_->second;
    planned += results.planned;
    computed += results.computed;
    std::vector<Result> kept;
    for (size_t i = 0; i < results.kept.size(); ++i) {
      kept.push_back(
          {std::make_shared<Resident>(std::move(results.kept[i])), std::move(results.returned[i])});
    }
    return kept;
  }

  absl::Status Continue(size_t bytes) override {
    constexpr size_t kLeastStep = 2 << 20;
    if (bytes + kLeastStep / 2 > reserved_) {
      const size_t more = std::max(kLeastStep, bytes + bytes / 4 - std::min(bytes, reserved_));
      reserved_ += more;
      RETURN_IF_ERROR(relay.ToStatus(request_.ReserveScratch(Lane::kBrief, more)));
    }
    // Ops that leave no node can take any time too.
    constexpr size_t kBriefSteps = 1 << 12;
    if (++steps_ == kBriefSteps) {
      RETURN_IF_ERROR(relay.ToStatus(request_.ticket->Reserve(Lane::kLong)));
    }
    return CheckNotStopped(request_.stop);
  }

  absl::StatusOr<BufferPtr> Allocate(size_t bytes) override {
    RETURN_IF_ERROR(relay.ToStatus(request_.ticket->Reserve(Lane::kLong, {kHostMemory, bytes})));
    return cpu().AllocateHost(bytes, request_.ticket);
  }

  Device& cpu() override { return *request_.runtime.devices.all()[0]; }

  WaitRelay relay;
  bool needs_data = false;
  std::chrono::nanoseconds planned{};
  std::chrono::nanoseconds computed{};

 private:
  const Request& request_;
  const Contents* contents_;
  std::string_view device_;
  size_t reserved_ = 0;
  size_t steps_ = 0;
  // What the ticket had asked for then, and how much of that is for the trace.
  std::optional<std::pair<BytesByMemory, size_t>> before_parts_;
};

// The operands with their tensors in place of names, so that none changes under the trace.
struct Resolved {
  std::vector<Operand> operands;
  std::string device;
};

Outcome<Resolved> Resolve(const Request& request, const Graph& graph,
                          std::span<const Operand> given, std::string_view device) {
  RETURN_IF_ERROR(graph.CheckInputCount(given.size()));
  Resolved resolved{{given.begin(), given.end()}, std::string(device)};
  const Device* weights = request.Models().device;
  if (resolved.device.empty() && weights != nullptr) resolved.device = weights->name();
  for (size_t i = 0; i < given.size(); ++i) {
    const auto* name = std::get_if<std::string_view>(&given[i]);
    if (name == nullptr) continue;
    Outcome<Resident> found = request.FindResident(*name);
    if (found.failed()) return graph.AtInput(i, found.error());
    ASSIGN_IF_DONE(Resident tensor, std::move(found));
    resolved.operands[i] = std::make_shared<const Resident>(std::move(tensor));
  }
  return resolved;
}

std::vector<InputType> TypesOf(std::span<const Operand> operands) {
  std::vector<InputType> types;
  for (const Operand& operand : operands) {
    if (const auto* scalar = std::get_if<Scalar>(&operand)) {
      types.emplace_back(ScalarInput(*scalar));
    } else if (const auto* resident = std::get_if<ResidentPtr>(&operand)) {
      types.emplace_back(TensorInput{(*resident)->type});
    } else {
      types.emplace_back(TensorInput{std::get<TensorType>(operand)});
    }
  }
  return types;
}

// Empty if the trace cannot be used again.
std::string KeyOf(const Job& job, const ModelSet& models, std::span<const Operand> operands) {
  if (job.key.empty() || models.generation == 0) return "";
  // The first byte is no valid UTF-8, so no caller's graph_id equals it.
  std::string key = fmt::format("\xfe{} {} {}", models.generation, job.key.size(), job.key);
  AppendKey(TypesOf(operands), key);
  return key;
}

absl::StatusOr<std::vector<TensorType>> DeclaredResults(const ModelSet& models,
                                                        const Graph::Node& node) {
  ASSIGN_OR_RETURN(const ModelSet::Found found, models.Find(ReferenceOf(node)));
  RETURN_IF_ERROR(found.model.CheckInputCount(node.operands.size()));
  RETURN_IF_ERROR(node.CheckResultCount(found.model.outputs.size()));
  std::vector<TensorType> types;
  for (const auto& [name, dtype, shape] : found.model.outputs) {
    if (!shape) return Error(Reason::kShape, "the rank of output {} depends on data", Quote(name));
    types.push_back({dtype, *shape});
  }
  return types;
}

}  // namespace

Outcome<JobResults> RunWithCalls(const Request& request, const Job& job) {
  const Graph& graph = job.program.first();
  const ModelSet& models = request.Models();
  ASSIGN_IF_DONE(Resolved resolved, Resolve(request, graph, job.operands, job.options.device));
  std::vector<Operand>& operands = resolved.operands;
  std::string key = KeyOf(job, models, operands);
  TenantCache<Program>& programs = request.runtime.caches.graphs;
  std::shared_ptr<const Program> program =
      key.empty() ? nullptr : programs.Find(request.tenant, key);

  Host host(request, &job.caller, resolved.device);
  if (program != nullptr) {
    for (const auto& weight : program->bound) {
      operands.emplace_back(std::static_pointer_cast<const Resident>(weight.lock()));
    }
  } else {
    RETURN_UNLESS_DONE(request.ticket->Reserve(Lane::kBrief));
    const Clock::time_point start = Clock::now();
    Tracer tracer(host, models, graph.inputs, std::exchange(operands, {}));
    ASSIGN_IF_DONE(Recording recording, host.relay.ToOutcome(Trace(graph, tracer)));
    operands = std::move(recording.operands);
    Program traced(std::move(recording.graph));
    if (!tracer.is_static()) key.clear();
    for (size_t i = job.operands.size(); !key.empty() && i < operands.size(); ++i) {
      traced.bound.emplace_back(std::get<ResidentPtr>(operands[i]));
    }
    program = key.empty() ? std::make_shared<const Program>(std::move(traced))
                          : programs.Insert(request.tenant, key, std::move(traced));
    host.planned = Clock::now() - start - host.computed;
  }

  JobOptions options = job.options;
  options.device = resolved.device;
  ASSIGN_IF_DONE(JobResults results,
                 RunJob(request, {*program, key, operands, options, job.caller}));
  results.planned += host.planned;
  results.computed += host.computed;
  results.traced = std::move(program);
  return results;
}

Outcome<Explanation> ExplainWithCalls(const Request& request, const Graph& graph,
                                      std::span<const Operand> operands, std::string_view device) {
  const ModelSet& models = request.Models();
  ASSIGN_IF_DONE(const Resolved resolved, Resolve(request, graph, operands, device));
  Host host(request, nullptr, resolved.device);
  if (!HaveUnknownExtents(operands)) {
    Tracer tracer(host, models, graph.inputs, resolved.operands);
    absl::StatusOr<Recording> traced = Trace(graph, tracer);
    if (!host.needs_data) {
      ASSIGN_IF_DONE(Recording recording, host.relay.ToOutcome(std::move(traced)));
      return Explain(request, std::move(recording.graph), recording.operands, resolved.device);
    }
  }
  const PlanOptions options{.on_growth = [&](size_t bytes) { return host.Continue(bytes); }};
  ASSIGN_IF_DONE(std::vector<TensorType> outputs,
                 host.relay.ToOutcome(InferTypes(
                     graph, TypesOf(resolved.operands), options,
                     [&](const Graph::Node& node) { return DeclaredResults(models, node); })));
  return Explanation{Program(Graph()), std::move(outputs)};
}

Graph GraphOfCall(std::string_view reference, const Model& model) {
  Graph graph;
  Graph::Node& node = graph.nodes.emplace_back(
      Graph::Node{*FindOp("call"), {}, {{"model", std::string(reference)}}});
  node.origin = std::make_shared<const std::string>();
  for (const Model::Port& input : model.inputs) {
    node.operands.emplace_back(Graph::Reference{graph.inputs.size()});
    graph.inputs.push_back(input.name);
  }
  for (const Model::Port& output : model.outputs) {
    graph.outputs.push_back({graph.inputs.size() + node.names.size()});
    node.names.push_back(output.name);
  }
  return graph;
}

}  // namespace tensord
