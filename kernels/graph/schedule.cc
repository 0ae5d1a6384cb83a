#include "kernels/graph/schedule.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tensord {
namespace {

// What may follow a commit, for each element that is replaced: about one costly function.
constexpr double kWorkPerReplacedElement = 64;
constexpr double kWorkPerHeavyInstruction = 32;

// The first offset that a layout gives, and the last.
std::pair<int64_t, int64_t> RangeOf(const Layout& layout) {
  std::pair range(layout.offset, layout.offset);
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const int64_t reach = layout.strides[axis] * (layout.shape[axis] - 1);
    (reach < 0 ? range.first : range.second) += reach;
  }
  return range;
}

bool AreApart(const Layout& a, const Layout& b) {
  return RangeOf(a).second < RangeOf(b).first || RangeOf(b).second < RangeOf(a).first;
}

bool IsOf(const Fused& fused, const MapInput& input, TermId term) {
  return input.in_memory() && fused.reads[input.index] == term;
}

// With costly functions at more than the one operation that Kernel::Work counts.
double WeightedWork(const Kernel& kernel) {
  double work = kernel.Work();
  for (const Stage& stage : kernel.stages) {
    for (const Instruction& instruction : stage.program.instructions) {
      if (instruction.opcode < kFirstHeavyOpcode) continue;
      work += kWorkPerHeavyInstruction * static_cast<double>(stage.program.count);
    }
  }
  return work;
}

class Scheduler {
 public:
  Scheduler(const Terms& terms, std::vector<Fused> kernels)
      : terms_(terms), kernels_(std::move(kernels)), uses_(terms.size()), states_(kernels_.size()) {
    for (const Terms::Output& output : terms.outputs) uses_[output.term].is_kept = true;
    for (size_t index = 0; index < kernels_.size(); ++index) {
      for (const TermId term : kernels_[index].writes) {
        uses_[term].is_computed = true;
        uses_[term].is_kept |= kernels_[index].foldable;  // By the plan, for its next run.
      }
      for (const TermId term : kernels_[index].Needs()) {
        uses_[term].readers.push_back(index);
        ++uses_[term].left;
        states_[index].missing += uses_[term].is_computed ? 1 : 0;
      }
    }
  }

  Schedule Run() && {
    for (size_t index = 0; index < kernels_.size(); ++index) Enqueue(index);
    Schedule schedule;
    schedule.kernels.reserve(kernels_.size());
    while (!ready_.empty()) {
      const size_t index = ready_.extract(ready_.begin()).value().second;
      Fused& fused = kernels_[index];
      states_[index] = {.has_run = true};
      fused.donor = Choose(fused).donor;
      for (const TermId term : fused.Needs()) {
        if (--uses_[term].left != 1) continue;
        for (const size_t reader : uses_[term].readers) Enqueue(reader);
      }
      for (const TermId term : fused.writes) {
        for (const size_t reader : uses_[term].readers) {
          --states_[reader].missing;
          Enqueue(reader);
        }
      }
      schedule.kernels.push_back(std::move(fused));
    }
    Commit(schedule);
    return schedule;
  }

 private:
  // Of the kernels that could run, those of an earlier rank do.
  enum class Rank {
    kOrdinary,
    // It could write over a session's tensor if it waited for that tensor's other readers.
    kWouldAllocate,
    // It writes over a replaced input, so all that can fail should come first.
    kCommits,
    // It would have to copy all of its base, which others have yet to read.
    kWouldCopy,
  };

  struct Choice {
    Rank rank = Rank::kOrdinary;
    std::optional<TermId> donor;
  };

  struct Uses {
    std::vector<size_t> readers;
    // How many of those have yet to run.
    size_t left = 0;
    bool is_computed = false;
    bool is_kept = false;
  };

  struct State {
    // How many of the terms that it needs have yet to be computed.
    int missing = 0;
    std::optional<Rank> rank;
    bool has_run = false;
  };

  bool IsReplaced(TermId term) const {
    const auto* input = terms_[term].As<Term::Input>();
    return input != nullptr && input->ownership == Ownership::kReplaced;
  }

  bool IsWritable(TermId term) const {
    if (uses_[term].is_kept) return false;
    const auto* input = terms_[term].As<Term::Input>();
    if (input == nullptr) return uses_[term].is_computed;
    // A single element may be held on the host, where a GPU cannot write.
    return input->ownership != Ownership::kBorrowed && terms_[term].count > 1 &&
           (!IsReplaced(term) || terms_[term].bytes() > kNotWorthACommit);
  }

  bool CanWriteOver(const Fused& fused, TermId term) const {
    const Stage& last = fused.kernel.stages.back();
    const auto reads = [&](const MapInput& input) { return IsOf(fused, input, term); };
    if (fused.foldable || !IsWritable(term)) return false;
    if (fused.base) return term == fused.base && std::ranges::none_of(last.operands, reads);
    if (TraitsOf(last.primitive).writes != Writes::kInOrder || last.program.instructions.empty()) {
      return false;
    }
    const Term& result = terms_[fused.writes[0]];
    if (terms_[term].count != result.count || terms_[term].bytes() != result.bytes()) return false;
    const auto reads_out_of_order = [&](const MapInput& input) {
      return reads(input) &&
             (input.source != MapInput::Source::kBuffer || !terms_.IsWhole({term, input.layout}));
    };
    return std::ranges::none_of(fused.kernel.stages, [&](const Stage& stage) {
      return stage.program.count > result.count ||
             std::ranges::any_of(stage.program.inputs, reads_out_of_order);
    });
  }

  // What it would do if it ran now.
  Choice Choose(const Fused& fused) const {
    Choice choice;
    for (const TermId term : fused.Needs()) {
      if (!CanWriteOver(fused, term)) continue;
      const auto* input = terms_[term].As<Term::Input>();
      if (uses_[term].left == 1) {
        if (!IsReplaced(term)) return {Rank::kOrdinary, term};
        choice = {Rank::kCommits, term};
      } else if (fused.base) {
        choice.rank = Rank::kWouldCopy;
      } else if (!choice.donor && input != nullptr && input->home == Home::kSession) {
        choice.rank = Rank::kWouldAllocate;
      }
    }
    return choice;
  }

  // Or ranks it anew, if it is ready.
  void Enqueue(size_t index) {
    State& state = states_[index];
    if (state.has_run || state.missing > 0) return;
    if (state.rank) ready_.erase({*state.rank, index});
    ready_.emplace(state.rank.emplace(Choose(kernels_[index]).rank), index);
  }

  // Finds the longest ending that may run unstoppably. Kernels before it leave replaced inputs
  // alone. Its memory is allocated ahead, so it must also need less of that than it saves.
  void Commit(Schedule& schedule) const {
    std::vector<Fused>& kernels = schedule.kernels;
    const auto commits = [&](const Fused& fused) {
      return fused.donor && IsReplaced(*fused.donor);
    };
    double spare_work = 0;
    double spare_bytes = 0;
    for (size_t index = kernels.size(); index-- > 0;) {
      const Fused& fused = kernels[index];
      if (fused.kernel.traits().fails != Fails::kNever) break;
      spare_work -= WeightedWork(fused.kernel);
      spare_bytes -= static_cast<double>(NewBytes(fused));
      if (!fused.donor || !commits(fused)) continue;
      const Term& replaced = terms_[*fused.donor];
      spare_work += kWorkPerReplacedElement * static_cast<double>(replaced.count);
      spare_bytes += static_cast<double>(replaced.bytes());
      if (spare_work >= 0 && spare_bytes >= 0) schedule.commit = index;
    }
    for (size_t index = 0; index < schedule.commit.value_or(kernels.size()); ++index) {
      if (commits(kernels[index])) kernels[index].donor.reset();
    }
  }

  size_t NewBytes(const Fused& fused) const {
    const MapProgram& program = fused.kernel.stages.back().program;
    size_t bytes = 0;
    for (size_t i = fused.donor ? 1 : 0; i < fused.writes.size(); ++i) {
      bytes += terms_[fused.writes[i]].bytes();
    }
    const bool stages_values = fused.donor && MayReadWhatItWrites(fused);
    return bytes + (stages_values ? program.count * SizeOf(program.result_dtype()) : 0);
  }

  const Terms& terms_;
  std::vector<Fused> kernels_;
  IdVector<TermId, Uses> uses_;
  std::vector<State> states_;  // By kernel.
  std::set<std::pair<Rank, size_t>> ready_;
};

}  // namespace

bool MayReadWhatItWrites(const Fused& fused) {
  if (!fused.base) return false;
  const Stage& stage = fused.kernel.stages.back();
  const bool has_fixed_places = stage.operands.size() == 1;
  return std::ranges::any_of(stage.program.inputs, [&](const MapInput& input) {
    if (!IsOf(fused, input, *fused.base)) return false;
    if (!has_fixed_places || input.source != MapInput::Source::kBuffer) return true;
    const Layout& places = stage.operands[0].layout;
    const bool in_step = input.layout == places && !stage.program.instructions.empty();
    return !in_step && !AreApart(input.layout, places);
  });
}

Schedule MakeSchedule(const Terms& terms, std::vector<Fused> kernels) {
  return Scheduler(terms, std::move(kernels)).Run();
}

}  // namespace tensord
