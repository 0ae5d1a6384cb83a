#include "kernels/graph/fuse.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

namespace tensord {
namespace {

struct Group {
  std::vector<int> members;  // Last term first.
  int max_inputs = 1;
  bool foldable = false;
};

bool IsMap(const Term& term) { return term.source == Term::Source::kMap; }

std::vector<bool> FindFoldable(const std::vector<Term>& terms) {
  std::vector<bool> foldable;
  foldable.reserve(terms.size());
  for (const Term& term : terms) {
    foldable.push_back(term.source != Term::Source::kInput && term.bytes() <= kSmallConstantBytes &&
                       std::all_of(term.operands.begin(), term.operands.end(),
                                   [&](const Term::Operand& x) { return foldable[x.term]; }));
  }
  return foldable;
}

// Walks backwards, so that all users of a term have their groups before it gets one.
std::vector<Group> FormGroups(const Terms& terms) {
  constexpr int kUnused = -1;
  constexpr int kNeedsMemory = -2;
  std::vector<int> sole_user(terms.terms.size(), kUnused);
  for (const Output& output : terms.outputs) sole_user[output.term] = kNeedsMemory;
  const std::vector<bool> foldable = FindFoldable(terms.terms);

  std::vector<Group> groups;
  for (int id = static_cast<int>(terms.terms.size()) - 1; id >= 0; --id) {
    const Term& term = terms.terms[id];
    if (!IsMap(term) || sole_user[id] == kUnused) continue;
    const int added_inputs = static_cast<int>(term.operands.size()) - 1;
    int group = sole_user[id];
    if (group == kNeedsMemory || groups[group].foldable != foldable[id] ||
        groups[group].members.size() == MapProgram::kMaxInstructions ||
        groups[group].max_inputs + added_inputs > MapProgram::kMaxInputs) {
      group = static_cast<int>(groups.size());
      groups.push_back({.foldable = foldable[id]});
    }
    groups[group].members.push_back(id);
    groups[group].max_inputs += added_inputs;
    for (const Term::Operand& operand : term.operands) {
      int& user = sole_user[operand.term];
      user = terms.IsWhole(operand) && (user == kUnused || user == group) ? group : kNeedsMemory;
    }
  }
  return groups;
}

Kernel Assemble(const std::vector<Term>& terms, Group group) {
  std::reverse(group.members.begin(), group.members.end());
  Kernel kernel{.writes = group.members.back(), .foldable = group.foldable};
  MapProgram& program = kernel.program;
  program.count = terms[kernel.writes].count;

  std::vector<Term::Operand> inputs;
  const auto input_of = [&](const Term::Operand& operand) {
    return static_cast<int>(std::find(inputs.begin(), inputs.end(), operand) - inputs.begin());
  };
  for (const int member : group.members) {
    for (const Term::Operand& operand : terms[member].operands) {
      if (std::binary_search(group.members.begin(), group.members.end(), operand.term) ||
          input_of(operand) < std::ssize(inputs)) {
        continue;
      }
      inputs.push_back(operand);
      kernel.reads.push_back(operand.term);
      program.inputs.push_back({terms[operand.term].dtype, operand.layout});
    }
  }

  absl::flat_hash_map<int, int> registers;  // By member.
  for (const int member : group.members) {
    const Term& term = terms[member];
    if (term.node >= 0 && (kernel.nodes.empty() || kernel.nodes.back() != term.node)) {
      kernel.nodes.push_back(term.node);
    }
    Instruction instruction{term.opcode, term.dtype, {}};
    for (const Term::Operand& operand : term.operands) {
      const auto found = registers.find(operand.term);
      instruction.operands.push_back(found != registers.end() ? found->second : input_of(operand));
    }
    if (term.opcode == Opcode::kCast && program.dtype_of(instruction.operands[0]) == term.dtype) {
      registers[member] = instruction.operands[0];  // Reading the input was the copy.
    } else {
      registers[member] = program.register_count();
      program.instructions.push_back(std::move(instruction));
    }
  }
  return kernel;
}

}  // namespace

std::vector<Kernel> Fuse(const Terms& terms) {
  std::vector<Group> groups = FormGroups(terms);
  std::vector<Kernel> kernels;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    kernels.push_back(Assemble(terms.terms, std::move(*group)));
  }
  return kernels;
}

}  // namespace tensord
