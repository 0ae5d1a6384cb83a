#include "kernels/graph/plan.h"

#include <algorithm>
#include <limits>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"
#include "kernels/graph/assign.h"

namespace tensord {
namespace {

// The cache may drop a graph and keep its plans, so those must not hold its constants.
void LeaveConstantsToTheGraph(const Graph& graph, Plan& plan) {
  absl::flat_hash_map<const Buffer*, Plan::Constant*> constants;
  for (Plan::Constant& constant : plan.constants) constants[constant.own.get()] = &constant;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    for (size_t operand = 0; operand < graph.nodes[node].operands.size(); ++operand) {
      const auto* tensor = std::get_if<Tensor>(&graph.nodes[node].operands[operand]);
      const auto found = constants.find(tensor != nullptr ? tensor->buffer().get() : nullptr);
      if (found != constants.end()) *found->second = {found->second->slot, nullptr, node, operand};
    }
  }
}

double EstimateWork(const Plan& plan) {
  constexpr double kWorkPerItem = 32;
  double work = kWorkPerItem * static_cast<double>(plan.inputs.size() + plan.constants.size());
  for (const Plan::Step& step : plan.steps) work += kWorkPerItem + step.executable->kernel().Work();
  return work;
}

size_t PeakBytes(const Plan& plan, const Device& device) {
  IdVector<SlotId, size_t> unpaid;
  for (const Plan::Slot& slot : plan.slots) unpaid.push_back(slot.bytes);
  absl::uint128 live = plan.status_bytes();
  for (const Plan::Input& input : plan.inputs) {
    if (input.home != Home::kHost) unpaid[input.slot] = 0;
    live += unpaid[input.slot];
    // A later segment needs it, and only a GPU has a copy to free.
    if (input.ownership == Ownership::kBorrowed && device.is_host()) unpaid[input.slot] = 0;
  }
  for (const Plan::Constant& constant : plan.constants) live += unpaid[constant.slot];
  for (const Plan::Step& step : plan.folded_steps) live += unpaid[step.writes[0]];
  absl::uint128 peak = live;
  for (const Plan::Step& step : plan.steps) {
    for (const SlotId slot : step.allocates) live += unpaid[slot];
    peak = std::max(peak, live);
    for (const SlotId slot : step.frees) live -= unpaid[slot];
  }
  return static_cast<size_t>(std::min<absl::uint128>(peak, std::numeric_limits<size_t>::max()));
}

}  // namespace

size_t Plan::Footprint() const {
  constexpr size_t kPerItem = 128;
  size_t bytes = sizeof(Plan) + kPerItem * inputs.size() + sizeof(Slot) * slots.capacity() +
                 4 * kPerItem * (preconditions.size() + statuses.size());
  for (const Constant& constant : constants) {
    bytes += kPerItem + (constant.own != nullptr ? constant.own->size() : 0);
  }
  for (const Output& output : outputs) bytes += 2 * kPerItem + 8 * output.type.shape.size();
  for (const Step& step : steps) {
    bytes += sizeof(Step) + kPerItem + sizeof(int) * (step.nodes.size() + 4 * step.reads.size());
  }
  return bytes + prepared_bytes;
}

absl::StatusOr<Plan> MakePlan(const Graph& graph, std::span<const InputType> inputs, Device& device,
                              const PlanOptions& options) {
  ASSIGN_OR_RETURN(const Terms terms, Lower(graph, inputs, device.abilities(), options));
  ASSIGN_OR_RETURN(Plan plan,
                   AssignSlots(terms, MakeSchedule(terms, Fuse(terms)), device, options));
  LeaveConstantsToTheGraph(graph, plan);
  plan.work = EstimateWork(plan);
  plan.peak_bytes = PeakBytes(plan, device);
  return plan;
}

}  // namespace tensord
