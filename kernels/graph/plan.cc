#include "kernels/graph/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Gives a slot to each term that has to be in memory, and renumbers kernels and outputs to match.
// Returns the term in each slot.
std::vector<const Term*> AssignSlots(const Terms& terms, std::vector<Kernel> kernels, Plan& plan) {
  std::vector<const Term*> slots;
  std::vector<int> slot_of(terms.terms.size(), -1);
  const auto renumber = [&](int& id) {
    const Term& term = terms.terms[id];
    int& slot = slot_of[id];
    if (slot < 0) {
      slot = static_cast<int>(slots.size());
      slots.push_back(&term);
      plan.slot_bytes.push_back(term.bytes());
      if (term.source == Term::Source::kInput) {
        plan.inputs.push_back({term.input, slot, term.dtype, term.node});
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
  for (Kernel& kernel : kernels) {
    for (int& read : kernel.reads) renumber(read);
    renumber(kernel.writes);
    (kernel.foldable ? plan.folded_steps : plan.steps).push_back({std::move(kernel), {}, {}});
  }
  plan.outputs = terms.outputs;
  for (Output& output : plan.outputs) renumber(output.term);
  return slots;
}

bool CanOverwrite(const Plan::Step& step, int slot, const Term& term) {
  // A single element may be held on the host, where a GPU cannot write.
  if (term.count == 1 || term.count != step.program.count || term.bytes() != step.result_bytes()) {
    return false;
  }
  for (size_t i = 0; i < step.reads.size(); ++i) {
    if (step.reads[i] == slot && !step.program.inputs[i].layout.IsContiguous()) return false;
  }
  return true;
}

void PlanLifetimes(const std::vector<const Term*>& slots, Plan& plan) {
  std::vector<bool> shared(slots.size());  // With the plan, for its next run.
  for (const Plan::Constant& constant : plan.constants) shared[constant.slot] = true;
  for (const Plan::Step& step : plan.folded_steps) shared[step.writes] = true;

  std::vector<bool> needed_later = shared;
  for (const Output& output : plan.outputs) needed_later[output.term] = true;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    for (const int slot : step->reads) {
      if (needed_later[slot]) continue;
      needed_later[slot] = true;
      step->frees.push_back(slot);
      if (!step->overwrites && CanOverwrite(*step, slot, *slots[slot])) step->overwrites = slot;
    }
  }
}

double EstimateWork(const Plan& plan) {
  constexpr double kWorkPerSlot = 32;
  double work = kWorkPerSlot * static_cast<double>(plan.slot_bytes.size());
  for (const Plan::Step& step : plan.steps) {
    work += static_cast<double>(step.program.count) * step.program.register_count();
  }
  return work;
}

}  // namespace

size_t PeakBytes(const Plan& plan, std::span<const Tenure> inputs) {
  std::vector<Tenure> slots(plan.slot_bytes.size(), Tenure::kOwned);
  const auto owned_bytes = [&](int slot) {
    return slots[slot] == Tenure::kOwned ? plan.slot_bytes[slot] : 0;
  };
  absl::uint128 live = 0;
  for (const Plan::Input& input : plan.inputs) {
    slots[input.slot] = inputs[input.index];
    live += owned_bytes(input.slot);
  }
  for (const Plan::Constant& constant : plan.constants) live += constant.buffer->size();
  for (const Plan::Step& step : plan.folded_steps) live += step.result_bytes();
  absl::uint128 peak = live;
  for (const Plan::Step& step : plan.steps) {
    if (step.overwrites && slots[*step.overwrites] != Tenure::kBorrowed) {
      slots[step.writes] = std::exchange(slots[*step.overwrites], Tenure::kBorrowed);
    } else {
      live += step.result_bytes();
    }
    peak = std::max(peak, live);
    for (const int slot : step.frees) live -= owned_bytes(slot);
  }
  return static_cast<size_t>(std::min<absl::uint128>(peak, std::numeric_limits<size_t>::max()));
}

size_t Plan::Footprint() const {
  constexpr size_t kPerItem = 128;
  size_t bytes = sizeof(Plan) + kPerItem * inputs.size() + sizeof(size_t) * slot_bytes.capacity();
  for (const Constant& constant : constants) bytes += kPerItem + constant.buffer->size();
  for (const Output& output : outputs) bytes += kPerItem + 8 * output.type.shape.size();
  for (const Step& step : steps) {
    bytes += sizeof(Step) + kPerItem * step.program.register_count();
    for (const MapInput& input : step.program.inputs) bytes += 16 * input.layout.shape.size();
  }
  return bytes;
}

absl::StatusOr<Plan> MakePlan(const Graph& graph, std::span<const InputType> inputs) {
  ASSIGN_OR_RETURN(const Terms terms, Simplify(graph, inputs));
  Plan plan;
  const std::vector<const Term*> slots = AssignSlots(terms, Fuse(terms), plan);
  PlanLifetimes(slots, plan);
  plan.work = EstimateWork(plan);
  plan.peak_bytes = PeakBytes(plan, std::vector(inputs.size(), Tenure::kOwned));
  return plan;
}

}  // namespace tensord
