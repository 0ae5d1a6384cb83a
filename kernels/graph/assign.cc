#include "kernels/graph/assign.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include "kernels/core/errors.h"

namespace tensord {
namespace {

// Allocating takes as long as a kernel on this many bytes, so such a buffer passes to the next
// value of its size.
constexpr size_t kReusedBytes = 16 << 10;

// Of all but the primitives' own fields, which seldom differ alone.
size_t HashOf(const Kernel& kernel) {
  size_t hash = absl::HashOf(kernel.inputs_on_host, kernel.in_place);
  const auto add = [&](const auto&... parts) { hash = absl::HashOf(hash, parts...); };
  for (const Stage& stage : kernel.stages) {
    add(stage.primitive.index());
    for (const auto* inputs : {&stage.program.inputs, &stage.operands}) {
      for (const auto& [dtype, layout, source, index] : *inputs) {
        add(dtype, layout.shape, layout.strides, layout.offset, source, index);
      }
    }
    for (const auto& [opcode, dtype, operands] : stage.program.instructions) {
      add(opcode, dtype, operands);
    }
  }
  return hash;
}

class Assigner {
 public:
  Assigner(const Terms& terms, Device& device)
      : terms_(terms), device_(device), values_(terms.size()) {}

  absl::StatusOr<Plan> Run(Schedule schedule, const PlanOptions& options) && {
    for (const Terms::Output& output : terms_.outputs) ++values_[output.term].uses;
    for (const Fused& fused : schedule.kernels) {
      for (const TermId term : fused.Needs()) ++values_[term].uses;
    }
    AddInputs();
    // Lowering has reported what the kernels take, but not the code that a device makes of them.
    size_t reported = 256 * kPlanningBytesPerValue;
    for (size_t index = 0; index < schedule.kernels.size(); ++index) {
      if (index == schedule.commit) plan_.commit = plan_.steps.size();
      Fused& fused = schedule.kernels[index];
      fused.foldable ? AddFolded(std::move(fused)) : Add(std::move(fused));
      if (!options.on_growth || plan_.prepared_bytes < reported) continue;
      reported = plan_.prepared_bytes + plan_.prepared_bytes / 4;
      RETURN_IF_ERROR(options.on_growth(reported + kPlanningBytesPerValue / 2 * terms_.size()));
    }
    for (const auto& [term, type, view] : terms_.outputs) {
      const auto* input = terms_[term].As<Term::Input>();
      plan_.outputs.push_back({SlotOf(term), type, view,
                               input != nullptr ? std::optional(input->index) : std::nullopt});
    }
    if (plan_.commit) AllocateAhead(std::span(plan_.steps).subspan(*plan_.commit));
    return std::move(plan_);
  }

 private:
  struct ValueState {
    std::optional<SlotId> slot;
    // By the kernels yet to come, and as an output.
    int uses = 0;
    // The plan holds it for its next run.
    bool is_constant = false;
    // Which of the plan's inputs it is.
    size_t input = 0;
  };

  // A slot that nothing needs after that step.
  struct Spare {
    SlotId slot;
    size_t step;
  };

  // Unused ones too: they take memory, and a scalar that does not fit is an error even then.
  void AddInputs() {
    for (TermId id{}; id < TermId(terms_.size()); id = id + 1) {
      const Term& term = terms_[id];
      const auto* input = term.As<Term::Input>();
      if (input == nullptr) continue;
      const SlotId slot =
          plan_.slots.Add({term.bytes(), term.count == 1 && input->home == Home::kHost});
      values_[id].slot = slot;
      values_[id].input = plan_.inputs.size();
      plan_.inputs.push_back({*input, slot, term.dtype, term.node});
    }
    for (const auto& [scalar, requirement, node] : terms_.preconditions) {
      plan_.preconditions.push_back({SlotOf(scalar), terms_[scalar].dtype, requirement, node});
    }
  }

  // Only a constant has none before it is first read.
  SlotId SlotOf(TermId id) {
    ValueState& value = values_[id];
    if (value.slot) return *value.slot;
    const SlotId slot = AddConstantSlot(id);
    plan_.constants.push_back({slot, terms_[id].As<Term::Constant>()->buffer});
    return slot;
  }

  SlotId AddConstantSlot(TermId id) {
    values_[id].is_constant = true;
    return values_[id].slot.emplace(plan_.slots.Add({terms_[id].bytes(), terms_[id].count == 1}));
  }

  Plan::Step StepFor(const Fused& fused) {
    Plan::Step step{.nodes = fused.nodes};
    for (const TermId term : fused.reads) step.reads.push_back(SlotOf(term));
    return step;
  }

  void AddFolded(Fused fused) {
    Plan::Step step = StepFor(fused);
    step.writes = step.allocates = {AddConstantSlot(fused.writes[0])};
    // What other such steps have made is still on the device.
    for (int input = 0; input < std::ssize(fused.reads); ++input) {
      const Term& term = terms_[fused.reads[input]];
      if (term.count == 1 && !term.is_map()) fused.kernel.inputs_on_host.push_back(input);
    }
    step.executable = Prepare(std::move(fused.kernel));
    plan_.folded_steps.push_back(std::move(step));
  }

  void Add(Fused fused) {
    const auto needed = fused.Needs();
    Plan::Step step = StepFor(fused);
    std::optional<SlotId> staged;
    if (fused.donor) {
      step.writes.push_back(SlotOf(*fused.donor));
      if (terms_[*fused.donor].As<Term::Input>() != nullptr) {
        plan_.inputs[values_[*fused.donor].input].is_overwritten = true;
      }
      if (MayReadWhatItWrites(fused)) staged = StageValues(fused, step);
    } else if (fused.base) {
      const Term& base = terms_[*fused.base];
      step.writes.push_back(
          AddMap(Kernel::Copying(base.dtype, Layout::RowMajor({base.count})),
                 {.reads = {SlotOf(*fused.base)}, .nodes = {fused.nodes.back()}}));
    }
    for (size_t i = 0; i < fused.writes.size(); ++i) {
      if (i == step.writes.size())
        step.writes.push_back(Take(terms_[fused.writes[i]].bytes(), step));
      values_[fused.writes[i]].slot = step.writes[i];
    }
    if (fused.kernel.traits().fails == Fails::kWithStatus) {
      step.status = plan_.statuses.size();
      plan_.statuses.push_back({std::move(fused.diagnosis), fused.nodes.back()});
    }
    fused.kernel.in_place = fused.donor || fused.base;
    Push(std::move(fused.kernel), std::move(step));

    if (staged) Free(*staged);
    for (const TermId term : needed) {
      ValueState& value = values_[term];
      if (--value.uses == 0 && !value.is_constant && term != fused.donor) Free(SlotOf(term));
    }
    for (const TermId term : fused.writes) {
      if (values_[term].uses == 0) Free(SlotOf(term));
    }
  }

  // Moves the update's program to a step of its own, whose result the update then reads in place of
  // its base.
  SlotId StageValues(Fused& update, Plan::Step& step) {
    MapProgram& program = update.kernel.stages.back().program;
    const auto base =
        static_cast<int>(std::ranges::find(update.reads, update.base) - update.reads.begin());
    MapProgram reading{{{program.result_dtype(), Layout::RowMajor({program.count}),
                         MapInput::Source::kBuffer, base}},
                       {},
                       program.count};
    return step.reads[base] =
               AddMap({{{Map(), std::exchange(program, std::move(reading))}}}, StepFor(update));
  }

  // Returns the slot of its result.
  SlotId AddMap(Kernel kernel, Plan::Step step) {
    const MapProgram& program = kernel.stages[0].program;
    const SlotId result = Take(program.count * SizeOf(program.result_dtype()), step);
    step.writes = {result};
    Push(std::move(kernel), std::move(step));
    return result;
  }

  void Push(Kernel kernel, Plan::Step step) {
    for (int input = 0; input < std::ssize(step.reads); ++input) {
      if (plan_.slots[step.reads[input]].stays_on_host) kernel.inputs_on_host.push_back(input);
    }
    step.executable = Prepare(std::move(kernel));
    const size_t bytes = step.executable->workspace_bytes();
    if (bytes > 0) step.workspace = Take(bytes, step);
    const std::optional<SlotId> workspace = plan_.steps.emplace_back(std::move(step)).workspace;
    if (workspace) Free(*workspace);
  }

  std::shared_ptr<const Executable> Prepare(Kernel kernel) {
    std::shared_ptr<const Executable>& executable = prepared_[HashOf(kernel)];
    if (executable != nullptr && executable->kernel() == kernel) return executable;
    executable = device_.Prepare(std::move(kernel));
    plan_.prepared_bytes += executable->Footprint();
    return executable;
  }

  SlotId Take(size_t bytes, Plan::Step& step) {
    const auto spares = spares_.find(bytes);
    if (spares == spares_.end() || spares->second.empty()) {
      return step.allocates.emplace_back(plan_.slots.Add({bytes}));
    }
    const Spare spare = spares->second.back();
    spares->second.pop_back();
    Plan::Step::SlotList& frees = plan_.steps[spare.step].frees;
    frees.erase(std::ranges::find(frees, spare.slot));
    return spare.slot;
  }

  // After the last step so far.
  void Free(SlotId slot) {
    plan_.steps.back().frees.push_back(slot);
    const size_t bytes = plan_.slots[slot].bytes;
    const bool is_an_inputs = static_cast<size_t>(slot) < plan_.inputs.size();
    if (bytes <= kReusedBytes && !is_an_inputs)
      spares_[bytes].push_back({slot, plan_.steps.size() - 1});
  }

  static void AllocateAhead(std::span<Plan::Step> steps) {
    for (Plan::Step& step : steps.subspan(1)) {
      std::ranges::copy(step.allocates, std::back_inserter(steps[0].allocates));
      step.allocates.clear();
    }
  }

  const Terms& terms_;
  Device& device_;
  Plan plan_;
  IdVector<TermId, ValueState> values_;
  absl::flat_hash_map<size_t, std::vector<Spare>> spares_;  // By size.
  absl::flat_hash_map<size_t, std::shared_ptr<const Executable>>
      prepared_;  // The last of each hash.
};

}  // namespace

absl::StatusOr<Plan> AssignSlots(const Terms& terms, Schedule schedule, Device& device,
                                 const PlanOptions& options) {
  return Assigner(terms, device).Run(std::move(schedule), options);
}

}  // namespace tensord
