#include <algorithm>
#include <utility>

#include "kernels/graph/fuse.h"

namespace tensord {
namespace {

constexpr size_t kMaxStages = 16;
// Of all inputs' layouts, which keeps a kernel's arguments within CUDA's limit.
constexpr size_t kMaxAxes = 256;
// Results with a value for each element. Each takes cache on a CPU, and is computed anew for each
// reader on a GPU.
constexpr int kMaxWideResults = 3;

// Kernels that could be the stages of one.
struct Team {
  std::vector<int> members;  // Last first.
  // Both 0 until a member shows them.
  int64_t rows = 0;
  int64_t length = 0;
  size_t axes = 0;
  int wide_results = 0;
  bool reduces = false;
};

const Stage& StageOf(const Fused& fused) { return fused.kernel.stages[0]; }

bool CanBeAStage(const Fused& fused) {
  if (fused.check || fused.foldable) return false;
  if (const Reduce* reduce = fused.kernel.reduction()) {
    return reduce->span.inner == 1 && reduce->span.chunks() == 1;
  }
  return std::holds_alternative<Map>(StageOf(fused).primitive);
}

class RowFuser {
 public:
  RowFuser(const Terms& terms, std::vector<Fused> kernels)
      : terms_(terms.terms), kernels_(std::move(kernels)), reader_(terms_.size(), kNobody) {
    for (const Output& output : terms.outputs) reader_[output.term] = kSeveral;
  }

  // Walks backwards, so that the readers of a result have their teams before its kernel gets one.
  std::vector<Fused> Run() && {
    std::vector<int> team_of(kernels_.size());
    for (int index = static_cast<int>(kernels_.size()) - 1; index >= 0; --index) {
      int team = reader_[kernels_[index].writes];
      if (team < 0 || terms_[kernels_[index].writes].is_copy() || !Join(teams_[team], index)) {
        team = CanBeAStage(kernels_[index]) ? static_cast<int>(teams_.size()) : kSeveral;
        if (team >= 0) Join(teams_.emplace_back(), index);
      }
      team_of[index] = team;
      for (const int term : kernels_[index].reads) {
        reader_[term] = reader_[term] == kNobody || reader_[term] == team ? team : kSeveral;
      }
    }
    std::vector<Fused> result;
    for (int index = 0; index < std::ssize(kernels_); ++index) {
      if (team_of[index] < 0 || !teams_[team_of[index]].reduces) {
        result.push_back(std::move(kernels_[index]));
      } else if (const Team& team = teams_[team_of[index]]; team.members[0] == index) {
        result.push_back(Combine(team));
      }
    }
    return result;
  }

 private:
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;

  bool Join(Team& team, int index) const {
    const Fused& fused = kernels_[index];
    if (!CanBeAStage(fused)) return false;
    const int64_t results = terms_[fused.writes].count;
    Team next = team;
    if (const Reduce* reduce = fused.kernel.reduction()) {
      if (team.rows > 0 && (team.rows != results || team.length != reduce->span.length))
        return false;
      next.rows = results;
      next.length = reduce->span.length;
      next.reduces = true;
    } else if (team.rows == 0 && !team.members.empty()) {
      next.rows = results;
      next.length = StageOf(kernels_[team.members[0]]).program.count / results;
      if (next.length < 2 || next.length > kLongestRow) return false;
    }
    for (const MapInput& input : StageOf(fused).program.inputs)
      next.axes += input.layout.shape.size();
    next.wide_results += !team.members.empty() && results != next.rows ? 1 : 0;
    next.members.push_back(index);
    const auto agrees = [&](int member) { return Agrees(next, kernels_[member], fused.writes); };
    if (!team.members.empty() &&
        (next.members.size() > kMaxStages || next.axes > kMaxAxes ||
         next.wide_results > kMaxWideResults || !std::ranges::all_of(next.members, agrees))) {
      return false;
    }
    team = std::move(next);
    return true;
  }

  // Whether `member` works on the team's rows, and reads `term` only within each.
  bool Agrees(const Team& team, const Fused& member, int term) const {
    const MapProgram& program = StageOf(member).program;
    if (program.count != team.rows && program.count != team.rows * team.length) return false;
    const Layout in_order = Layout::RowMajor({terms_[term].count});
    const Layout spread = Layout{{team.rows, team.length}, {1, 0}}.Collapsed();
    return std::ranges::all_of(program.inputs, [&](const MapInput& input) {
      if (!input.in_memory() || member.reads[input.index] != term) return true;
      return input.source == MapInput::Source::kBuffer &&
             (input.layout == in_order ||
              (input.layout == spread && terms_[term].count == team.rows));
    });
  }

  Fused Combine(const Team& team) {
    Fused all;
    std::vector<int> results;  // By stage.
    for (auto member = team.members.rbegin(); member != team.members.rend(); ++member) {
      Fused& fused = kernels_[*member];
      Stage& stage = all.kernel.stages.emplace_back(std::move(fused.kernel.stages[0]));
      for (MapInput& input : stage.program.inputs) {
        if (!input.in_memory()) continue;
        const int term = fused.reads[input.index];
        if (std::ranges::count(results, term) > 0) input.source = MapInput::Source::kStage;
        input.index = IndexIn(input.in_memory() ? all.reads : results, term);
      }
      results.push_back(fused.writes);
      all.nodes.insert(all.nodes.end(), fused.nodes.begin(), fused.nodes.end());
    }
    all.writes = results.back();
    std::ranges::sort(all.nodes);
    all.nodes.erase(std::unique(all.nodes.begin(), all.nodes.end()), all.nodes.end());
    return all;
  }

  const std::vector<Term>& terms_;
  std::vector<Fused> kernels_;
  std::vector<int> reader_;  // By term: the one team that reads it.
  std::vector<Team> teams_;
};

}  // namespace

std::vector<Fused> FuseRows(const Terms& terms, std::vector<Fused> kernels) {
  return RowFuser(terms, std::move(kernels)).Run();
}

}  // namespace tensord
