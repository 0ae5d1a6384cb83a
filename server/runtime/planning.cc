#include "server/runtime/planning.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>

#include "kernels/core/errors.h"
#include "kernels/graph/infer.h"
#include "server/runtime/models/calls.h"

namespace tensord {
namespace {

// Calls `plan(options)`, on a worker, with options that reserve memory as it grows.
template <class T, class Planner>
Outcome<T> WithinBudget(const Request& request, const Graph& graph, size_t views_above,
                        const Planner& plan) {
  size_t reserved = 0;
  WaitRelay relay;
  const auto reserve = [&](size_t bytes) {
    if (bytes > reserved) {
      const size_t more = bytes - std::exchange(reserved, bytes);
      RETURN_IF_ERROR(relay.ToStatus(request.ReserveScratch(Lane::kBrief, more)));
    }
    return CheckNotStopped(request.stop);
  };
  // The smallest are planned sooner than a worker could be woken.
  const size_t values = graph.nodes.size() + graph.outputs.size();
  const absl::Status started = reserve(values > 1 ? kPlanningBytesPerValue * values : 0);
  return relay.ToOutcome(started.ok() ? plan({views_above, std::ref(reserve)})
                                      : absl::StatusOr<T>(started));
}

Outcome<Plan> PlanWithinBudget(const Request& request, const Graph& graph,
                               std::span<const InputType> types, Device& device,
                               size_t views_above = SIZE_MAX) {
  return WithinBudget<Plan>(request, graph, views_above, [&](const PlanOptions& options) {
    return MakePlan(graph, types, device, options);
  });
}

}  // namespace

Outcome<std::shared_ptr<const Plan>> FindOrMakePlan(const Request& request,
                                                    std::string_view program_key,
                                                    const Frame& frame, size_t views_above,
                                                    const RunContext& context,
                                                    std::chrono::nanoseconds& spent) {
  Device& device = context.device;
  const std::vector<InputType> types = frame.Types();
  const std::array<size_t, 4> choices = {program_key.size(), frame.position(), views_above,
                                         static_cast<size_t>(device.memory())};
  constexpr size_t kUsualKeyBytes = 192;
  std::string key;
  key.reserve(kUsualKeyBytes);
  key.append(reinterpret_cast<const char*>(choices.data()), sizeof choices);
  AppendKey(types, key += program_key);
  TenantCache<Plan>& plans = request.runtime.caches.plans;
  if (std::shared_ptr<const Plan> cached = plans.Find(request.tenant, key)) return cached;

  const Clock::time_point start = Clock::now();
  ASSIGN_IF_DONE(Plan plan, PlanWithinBudget(request, frame.graph(), types, device, views_above));
  if (const size_t bytes = FoldingBytes(plan); bytes > 0) {
    RETURN_UNLESS_DONE(request.ticket->Reserve(
        Lane::kBrief, BytesByMemory(kHostMemory, bytes).Add(device.memory(), bytes)));
    RETURN_IF_ERROR(FoldConstants(frame.graph(), plan, context));
  }
  spent += Clock::now() - start;
  if (program_key.empty()) return std::make_shared<const Plan>(std::move(plan));
  return plans.Insert(request.tenant, key, std::move(plan));
}

bool HaveUnknownExtents(std::span<const Operand> operands) {
  return std::ranges::any_of(operands, [](const Operand& operand) {
    const auto* type = std::get_if<TensorType>(&operand);
    return type != nullptr && HasUnknownExtent(type->shape);
  });
}

Outcome<Explanation> Explain(const Request& request, Graph graph, std::span<const Operand> operands,
                             std::string_view device) {
  if (graph.calls_models()) return ExplainWithCalls(request, graph, operands, device);
  const bool can_plan = !HaveUnknownExtents(operands);
  std::optional<Graph> uncut;
  if (!can_plan || std::ranges::any_of(graph.nodes, &Graph::Node::needs_measuring)) {
    RETURN_UNLESS_DONE(request.ReserveScratch(Lane::kBrief, graph.Footprint()));
    uncut = graph;
  }
  Explanation explanation{Program(std::move(graph))};
  const Program& program = explanation.program;
  ASSIGN_IF_DONE(Operands taken, Operands::Take(request, program, operands, device));
  std::vector<Frame::Variable> inputs = taken.Donate(nullptr, {}, {});
  for (Frame::Variable& input : inputs) {
    if (auto* tensor = std::get_if<Frame::Held>(&input)) *tensor = {{tensor->type, tensor->view}};
  }
  const Frame frame(program, taken.device(), std::move(inputs));
  const std::vector<InputType> types = frame.Types();

  if (can_plan) {
    ASSIGN_IF_DONE(Plan plan, PlanWithinBudget(request, frame.graph(), types, taken.device()));
    RETURN_IF_ERROR(frame.BindScalars(plan).status());
    for (const Plan::Output& output : plan.outputs) explanation.outputs.push_back(output.type);
    explanation.plan = std::move(plan);
  }
  if (uncut) {
    const auto infer = [&](const PlanOptions& options) {
      return InferTypes(*uncut, types, options);
    };
    ASSIGN_IF_DONE(explanation.outputs,
                   WithinBudget<std::vector<TensorType>>(request, *uncut, SIZE_MAX, infer));
  }
  return explanation;
}

}  // namespace tensord
