#include "kernels/graph/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Gives a slot to each term that has to be in memory, and renumbers kernels and outputs to match.
void AssignSlots(const Terms& terms, std::vector<Fused> kernels, Plan& plan) {
  std::vector<int> slot_of(terms.terms.size(), -1);
  const auto renumber = [&](int& id) {
    const Term& term = terms.terms[id];
    int& slot = slot_of[id];
    if (slot < 0) {
      slot = static_cast<int>(plan.slots.size());
      plan.slots.push_back({term.dtype, term.count});
      if (term.source == Term::Source::kInput) {
        plan.inputs.push_back({term.index, slot, term.dtype, term.node});
      } else if (term.source == Term::Source::kConstant) {
        plan.constants.push_back({slot, term.constant});
      }
    }
    id = slot;
  };
  // Unused inputs too: they take memory, and a scalar that does not fit is an error even then.
  for (int id = 0; id < std::ssize(terms.terms); ++id) {
    if (int copy = id; terms.terms[id].source == Term::Source::kInput) renumber(copy);
  }
  for (Fused& kernel : kernels) {
    for (int& read : kernel.reads) renumber(read);
    renumber(kernel.writes);
    (kernel.foldable ? plan.folded_steps : plan.steps).push_back({std::move(kernel), {}, {}});
  }
  plan.outputs = terms.outputs;
  for (Output& output : plan.outputs) renumber(output.term);
}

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

// `read` is an index into the step's reads.
bool CanOverwrite(const Plan& plan, const Plan::Step& step, int read) {
  const Plan::Slot& old = plan.slots[step.reads[read]];
  const Plan::Slot& result = plan.slots[step.writes];
  // A single element may be held on the host, where a GPU cannot write.
  if (old.count == 1 || old.count != result.count || old.bytes() != result.bytes()) return false;
  const std::vector<Stage>& stages = step.kernel.stages;
  if (step.has_base)
    return std::ranges::count(step.reads, step.reads[read]) == 1 &&
           read + 1 == std::ssize(step.reads);
  const Stage& last = stages.back();
  if (!std::holds_alternative<Map>(last.primitive) || last.program.instructions.empty())
    return false;
  for (const Stage& stage : stages) {
    if (stage.program.count > result.count) return false;
    for (const MapInput& input : stage.program.inputs) {
      const bool in_order = input.source == MapInput::Source::kBuffer &&
                            input.layout == Layout::RowMajor({result.count});
      if (input.in_memory() && input.index == read && !in_order) return false;
    }
  }
  return true;
}

void PlanLifetimes(Plan& plan) {
  std::vector<bool> shared(plan.slots.size());  // With the plan, for its next run.
  for (const Plan::Constant& constant : plan.constants) shared[constant.slot] = true;
  for (const Plan::Step& step : plan.folded_steps) shared[step.writes] = true;

  std::vector<bool> needed_later = shared;
  for (const Output& output : plan.outputs) needed_later[output.term] = true;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    for (int read = 0; read < std::ssize(step->reads); ++read) {
      const int slot = step->reads[read];
      if (needed_later[slot]) continue;
      needed_later[slot] = true;
      step->frees.push_back(slot);
      if (!step->overwrites && CanOverwrite(plan, *step, read)) step->overwrites = slot;
    }
  }
}

double WorkOf(const Stage& stage, int64_t results) {
  constexpr double kPerSortedRecord = 32;
  const auto count =
      static_cast<double>(TakesAProgram(stage.primitive) ? stage.program.count : results);
  if (std::holds_alternative<Matmul>(stage.primitive)) {
    return count * static_cast<double>(stage.operands[0].layout.shape.back());
  }
  const bool sorts = std::holds_alternative<Sort>(stage.primitive) ||
                     std::holds_alternative<Merge>(stage.primitive);
  return count * (stage.program.register_count() + (sorts ? kPerSortedRecord : 0));
}

double EstimateWork(const Plan& plan) {
  constexpr double kWorkPerSlot = 32;
  double work = kWorkPerSlot * static_cast<double>(plan.slots.size());
  for (const Plan::Step& step : plan.steps) {
    work += static_cast<double>(plan.slots[step.writes].count) * (step.has_base ? 1 : 0);
    for (const Stage& stage : step.kernel.stages)
      work += WorkOf(stage, plan.slots[step.writes].count);
  }
  return work;
}

}  // namespace

size_t PeakBytes(const Plan& plan, std::span<const Tenure> inputs) {
  std::vector<Tenure> slots(plan.slots.size(), Tenure::kOwned);
  const auto owned_bytes = [&](int slot) {
    return slots[slot] == Tenure::kOwned ? plan.BytesOf(slot) : 0;
  };
  absl::uint128 live = 0;
  for (const Plan::Input& input : plan.inputs) {
    slots[input.slot] = inputs[input.index];
    live += owned_bytes(input.slot);
  }
  for (const Plan::Constant& constant : plan.constants) live += plan.BytesOf(constant.slot);
  for (const Plan::Step& step : plan.folded_steps) live += plan.BytesOf(step.writes);
  absl::uint128 peak = live;
  for (const Plan::Step& step : plan.steps) {
    if (step.overwrites && slots[*step.overwrites] != Tenure::kBorrowed) {
      slots[step.writes] = std::exchange(slots[*step.overwrites], Tenure::kBorrowed);
    } else {
      live += plan.BytesOf(step.writes);
    }
    peak = std::max(peak, live);
    for (const int slot : step.frees) live -= owned_bytes(slot);
  }
  return static_cast<size_t>(std::min<absl::uint128>(peak, std::numeric_limits<size_t>::max()));
}

size_t Plan::Footprint() const {
  constexpr size_t kPerItem = 128;
  size_t bytes = sizeof(Plan) + kPerItem * inputs.size() + sizeof(Slot) * slots.capacity();
  for (const Constant& constant : constants) {
    bytes += kPerItem + (constant.own != nullptr ? constant.own->size() : 0);
  }
  for (const Output& output : outputs) bytes += kPerItem + 8 * output.type.shape.size();
  for (const Step& step : steps) {
    bytes += sizeof(Step) + (step.check ? 4 * kPerItem : 0);
    for (const Stage& stage : step.kernel.stages) {
      bytes +=
          sizeof(Stage) + kPerItem * (stage.program.register_count() + 2 * stage.operands.size());
      for (const MapInput& input : stage.program.inputs) bytes += 16 * input.layout.shape.size();
    }
  }
  return bytes;
}

absl::StatusOr<Plan> MakePlan(const Graph& graph, std::span<const InputType> inputs,
                              const PlanOptions& options) {
  ASSIGN_OR_RETURN(const Terms terms, Simplify(graph, inputs, options));
  Plan plan{.measures = terms.measures};
  AssignSlots(terms, Fuse(terms), plan);
  LeaveConstantsToTheGraph(graph, plan);
  PlanLifetimes(plan);
  plan.work = EstimateWork(plan);
  plan.peak_bytes = PeakBytes(plan, std::vector(inputs.size(), Tenure::kOwned));
  return plan;
}

}  // namespace tensord
