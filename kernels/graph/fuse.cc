#include "kernels/graph/fuse.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

namespace tensord {
namespace {

struct Group {
  TermId root;
  // The maps of its program, last first. The root is one of them if it is a map.
  std::vector<TermId> members;
  int max_inputs = 1;
  bool foldable = false;
  bool seldom_runs = false;
};

// Who uses a term.
struct Users {
  bool need_memory = false;
  absl::InlinedVector<int, 2> groups;
  // The first update so far that has it as its base.
  std::optional<TermId> update;
};

IdVector<TermId, bool> FindFoldable(const Terms& terms) {
  IdVector<TermId, bool> foldable;
  foldable.reserve(terms.size());
  for (const Term& term : terms) {
    const bool pure = term.As<Term::Elementwise>() != nullptr ||
                      term.As<Term::Constant>() != nullptr || term.As<Term::Positions>() != nullptr;
    foldable.push_back(pure && term.bytes() <= kSmallConstantBytes &&
                       std::all_of(term.operands.begin(), term.operands.end(),
                                   [&](const Term::Operand& x) { return foldable[x.term]; }));
  }
  return foldable;
}

// Whether the operand's elements go through the program of the term's kernel.
bool IsFusable(const Term& term, size_t operand) {
  if (const auto* call = term.As<Term::Application>()) {
    return TraitsOf(call->primitive).reads == Reads::kProgram && operand == 0;
  }
  return !term.Is(Opcode::kGather) || operand > 0;
}

bool IsBorrowed(const Term& term) {
  const auto* input = term.As<Term::Input>();
  return input != nullptr ? input->ownership == Ownership::kBorrowed
                          : term.As<Term::Constant>() != nullptr;
}

// Walks backwards, so that all users of a term have their groups before it gets one.
std::vector<Group> FormGroups(const Terms& terms) {
  IdVector<TermId, Users> users(terms.size());
  for (const Terms::Output& output : terms.outputs) users[output.term].need_memory = true;
  const IdVector<TermId, bool> foldable = FindFoldable(terms);

  std::vector<Group> groups;
  for (size_t index = terms.size(); index-- > 0;) {
    const auto id = static_cast<TermId>(index);
    const Term& term = terms[id];
    const auto* call = term.As<Term::Application>();
    const bool need_memory = users[id].need_memory;
    auto& own = users[id].groups;
    const bool is_needed = need_memory || !own.empty() || (call != nullptr && call->diagnosis);
    if (!is_needed) continue;
    if (const auto* result = term.As<Term::OtherResult>()) users[result->call].need_memory = true;
    if (call == nullptr && !term.is_map()) continue;

    std::ranges::sort(own);
    own.erase(std::unique(own.begin(), own.end()), own.end());
    const int added_inputs = static_cast<int>(term.operands.size()) - 1;
    const auto can_join = [&](int index) {
      const Group& group = groups[index];
      // Read that late, an operand would have to outlive its update, which then copies all of it.
      const auto is_updated_before = [&](const Term::Operand& x) {
        return users[x.term].update.value_or(group.root) < group.root;
      };
      return group.foldable == foldable[id] &&
             group.members.size() < MapProgram::kMaxInstructions &&
             group.max_inputs + added_inputs <= MapProgram::kMaxInputs &&
             std::ranges::none_of(term.operands, is_updated_before);
    };
    const bool is_cheap =
        term.Is(Opcode::kCast) && SizeOf(terms[term.operands[0].term].dtype) < SizeOf(term.dtype);
    const auto runs = std::ranges::count_if(own, [&](int g) { return !groups[g].seldom_runs; });
    if (need_memory || term.As<Term::Elementwise>() == nullptr || (runs > 1 && !is_cheap) ||
        !std::ranges::all_of(own, can_join)) {
      own = {static_cast<int>(groups.size())};
      const auto* reduce = call != nullptr ? std::get_if<Reduce>(&call->primitive) : nullptr;
      groups.push_back({.root = id,
                        .foldable = foldable[id],
                        .seldom_runs = reduce != nullptr && reduce->masked});
    }
    for (const int group : own) {
      if (term.is_map()) groups[group].members.push_back(id);
      groups[group].max_inputs += added_inputs;
    }
    for (size_t i = 0; i < term.operands.size(); ++i) {
      Users& theirs = users[term.operands[i].term];
      theirs.need_memory |= !IsFusable(term, i) || !terms.IsWhole(term.operands[i]);
      theirs.groups.insert(theirs.groups.end(), own.begin(), own.end());
    }
    if (call == nullptr || !call->base) continue;
    users[*call->base].need_memory = true;
    if (!IsBorrowed(terms[*call->base])) users[*call->base].update = id;
  }
  return groups;
}

class Assembler {
 public:
  Assembler(const Terms& terms, Group group)
      : terms_(terms),
        members_(group.members.rbegin(), group.members.rend()),
        fused_{.foldable = group.foldable} {
    const Term& root = terms_[group.root];
    const auto* call = root.As<Term::Application>();
    if (call == nullptr) {
      fused_.kernel.stages.push_back({Map(), ProgramOf(root.count)});
      fused_.writes = {group.root};
    } else {
      fused_.kernel.stages.push_back(StageOf(call->primitive, root));
      for (int i = 0; i < call->results; ++i) fused_.writes.push_back(group.root + i);
      fused_.base = call->base;
      fused_.diagnosis = call->diagnosis;
    }
    Note(root);
  }

  Fused Take() && { return std::move(fused_); }

 private:
  Stage StageOf(const Primitive& primitive, const Term& root) {
    Stage stage{primitive};
    for (size_t i = 0; i < root.operands.size(); ++i) {
      if (!IsFusable(root, i)) {
        stage.operands.push_back(InputOf(root, i));
      } else if (const int64_t count = ElementCount(root.operands[i].layout.shape);
                 members_.empty()) {
        stage.program = {{InputOf(root, i)}, {}, count};
      } else {
        stage.program = ProgramOf(count);
      }
    }
    return stage;
  }

  MapProgram ProgramOf(int64_t count) {
    MapProgram program{.count = count};
    std::vector<int> inputs;  // For each operand that is no member, in turn.
    for (const TermId member : members_) {
      for (size_t i = 0; i < terms_[member].operands.size(); ++i) {
        if (std::ranges::binary_search(members_, terms_[member].operands[i].term)) continue;
        MapInput input = InputOf(terms_[member], i);
        if (input.source == MapInput::Source::kTable) {
          inputs.push_back(static_cast<int>(program.inputs.size()));
          program.inputs.push_back(std::move(input));
        } else {
          inputs.push_back(IndexIn(program.inputs, std::move(input)));
        }
      }
    }
    auto next_input = inputs.begin();
    absl::flat_hash_map<TermId, int> registers;  // By member.
    for (const TermId member : members_) {
      const Term& term = terms_[member];
      Note(term);
      const auto* map = term.As<Term::Elementwise>();
      Instruction instruction{map != nullptr ? map->opcode : Opcode::kCast, term.dtype, {}};
      for (const Term::Operand& operand : term.operands) {
        const auto found = registers.find(operand.term);
        instruction.operands.push_back(found != registers.end() ? found->second : *next_input++);
      }
      if (instruction.opcode == Opcode::kCast &&
          program.dtype_of(instruction.operands[0]) == term.dtype) {
        registers[member] = instruction.operands[0];  // Reading the input was the copy.
      } else {
        registers[member] = program.register_count();
        program.instructions.push_back(std::move(instruction));
      }
    }
    return program;
  }

  MapInput InputOf(const Term& user, size_t index) {
    using enum MapInput::Source;
    const auto& [id, layout] = user.operands[index];
    const Term& term = terms_[id];
    if (term.As<Term::Positions>() != nullptr) return {term.dtype, layout, kPositions};
    const bool is_table = user.is_map() && !IsFusable(user, index);
    return {term.dtype, layout, is_table ? kTable : kBuffer, IndexIn(fused_.reads, id)};
  }

  void Note(const Term& term) {
    if (term.node != kNoNode && (fused_.nodes.empty() || fused_.nodes.back() != term.node)) {
      fused_.nodes.push_back(term.node);
    }
  }

  const Terms& terms_;
  std::vector<TermId> members_;
  Fused fused_;
};

}  // namespace

std::vector<TermId> Fused::Needs() const {
  std::vector<TermId> terms = reads;
  if (base) IndexIn(terms, *base);
  return terms;
}

std::vector<Fused> Fuse(const Terms& terms) {
  std::vector<Group> groups = FormGroups(terms);
  std::vector<Fused> kernels;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    kernels.push_back(Assembler(terms, std::move(*group)).Take());
  }
  const auto reduces = [](const Fused& fused) { return fused.kernel.reduction() != nullptr; };
  if (std::ranges::none_of(kernels, reduces)) return kernels;
  return FuseRows(terms, std::move(kernels));
}

}  // namespace tensord
