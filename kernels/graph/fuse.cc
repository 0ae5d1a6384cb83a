#include "kernels/graph/fuse.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

namespace tensord {
namespace {

struct Group {
  int root;
  // The maps of its program, last first. The root is one of them if it is a map.
  std::vector<int> members;
  int max_inputs = 1;
  bool foldable = false;
  bool seldom_runs = false;
};

// Who uses a term.
struct Users {
  bool need_memory = false;
  absl::InlinedVector<int, 2> groups;
};

std::vector<bool> FindFoldable(const std::vector<Term>& terms) {
  std::vector<bool> foldable;
  foldable.reserve(terms.size());
  for (const Term& term : terms) {
    // A gather must wait for its checks.
    const bool pure = term.is_map() ? term.opcode != Opcode::kGather && !term.is_copy()
                                    : term.source == Term::Source::kConstant ||
                                          term.source == Term::Source::kPositions;
    foldable.push_back(pure && term.bytes() <= kSmallConstantBytes &&
                       std::all_of(term.operands.begin(), term.operands.end(),
                                   [&](const Term::Operand& x) { return foldable[x.term]; }));
  }
  return foldable;
}

// Whether the operand's elements go through the program of the term's kernel.
bool IsFusable(const Term& term, size_t operand) {
  if (term.is_map()) return term.opcode != Opcode::kGather || operand > 0;
  return term.source == Term::Source::kComputed && TakesAProgram(term.primitive) && operand == 0;
}

// Walks backwards, so that all users of a term have their groups before it gets one.
std::vector<Group> FormGroups(const Terms& terms) {
  std::vector<Users> users(terms.terms.size());
  for (const Output& output : terms.outputs) users[output.term].need_memory = true;
  const std::vector<bool> foldable = FindFoldable(terms.terms);

  std::vector<Group> groups;
  for (int id = static_cast<int>(terms.terms.size()) - 1; id >= 0; --id) {
    const Term& term = terms.terms[id];
    auto& [need_memory, own] = users[id];
    const bool is_needed = term.source == Term::Source::kComputed && (need_memory || !own.empty());
    if (!is_needed && term.source != Term::Source::kCheck) continue;
    std::ranges::sort(own);
    own.erase(std::unique(own.begin(), own.end()), own.end());
    const int added_inputs = static_cast<int>(term.operands.size()) - 1;
    const auto has_room = [&](int group) {
      return groups[group].foldable == foldable[id] &&
             groups[group].members.size() < MapProgram::kMaxInstructions &&
             groups[group].max_inputs + added_inputs <= MapProgram::kMaxInputs;
    };
    const bool is_cheap = term.opcode == Opcode::kCast &&
                          SizeOf(terms.terms[term.operands[0].term].dtype) < SizeOf(term.dtype);
    const auto runs = std::ranges::count_if(own, [&](int g) { return !groups[g].seldom_runs; });
    if (need_memory || !term.is_map() || term.is_copy() || (runs > 1 && !is_cheap) ||
        !std::ranges::all_of(own, has_room)) {
      own = {static_cast<int>(groups.size())};
      const auto* reduce = std::get_if<Reduce>(&term.primitive);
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
    if (term.base >= 0) users[term.base].need_memory = true;
  }
  return groups;
}

class Assembler {
 public:
  Assembler(const Terms& terms, Group group)
      : terms_(terms.terms),
        members_(group.members.rbegin(), group.members.rend()),
        fused_{.writes = group.root, .foldable = group.foldable} {
    const Term& root = terms_[group.root];
    if (root.source == Term::Source::kCheck) {
      fused_.check = terms.requirements[root.index];
      fused_.reads = {root.operands[0].term};
    } else {
      fused_.kernel.stages.push_back(StageOf(root));
    }
    if (root.base >= 0) fused_.reads.push_back(root.base);
    fused_.has_base = root.base >= 0;
    Note(root);
  }

  Fused Take() && { return std::move(fused_); }

 private:
  Stage StageOf(const Term& root) {
    Stage stage{root.primitive};
    if (root.is_map()) {
      stage.program = ProgramOf(root.count);
      return stage;
    }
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
    for (const int member : members_) {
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
    absl::flat_hash_map<int, int> registers;  // By member.
    for (const int member : members_) {
      const Term& term = terms_[member];
      Note(term);
      Instruction instruction{term.opcode, term.dtype, {}};
      for (const Term::Operand& operand : term.operands) {
        const auto found = registers.find(operand.term);
        instruction.operands.push_back(found != registers.end() ? found->second : *next_input++);
      }
      if (term.opcode == Opcode::kCast && program.dtype_of(instruction.operands[0]) == term.dtype) {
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
    if (term.source == Term::Source::kPositions) return {term.dtype, layout, kPositions};
    const bool is_table = user.is_map() && !IsFusable(user, index);
    return {term.dtype, layout, is_table ? kTable : kBuffer, IndexIn(fused_.reads, id)};
  }

  void Note(const Term& term) {
    if (term.node >= 0 && (fused_.nodes.empty() || fused_.nodes.back() != term.node)) {
      fused_.nodes.push_back(term.node);
    }
  }

  const std::vector<Term>& terms_;
  std::vector<int> members_;
  Fused fused_;
};

}  // namespace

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
