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
struct RowGroup {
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
  if (fused.foldable) return false;
  if (const Reduce* reduce = fused.kernel.reduction()) {
    return reduce->span.inner == 1 && reduce->span.chunks() == 1;
  }
  return std::holds_alternative<Map>(StageOf(fused).primitive);
}

class RowFuser {
 public:
  RowFuser(const Terms& terms, std::vector<Fused> kernels)
      : terms_(terms),
        kernels_(std::move(kernels)),
        is_output_(terms_.size()),
        reader_(terms_.size(), kNobody) {
    for (const Terms::Output& output : terms.outputs) is_output_[output.term] = true;
  }

  // Walks backwards, so that the readers of a result have their groups before its kernel gets one.
  std::vector<Fused> Run() && {
    std::vector<int> group_of(kernels_.size());
    for (int index = static_cast<int>(kernels_.size()) - 1; index >= 0; --index) {
      int group = CanBeAStage(kernels_[index]) ? reader_[kernels_[index].writes[0]] : kNobody;
      if (group < 0 || terms_[kernels_[index].writes[0]].As<Term::Copy>() != nullptr ||
          !Join(groups_[group], index)) {
        group = CanBeAStage(kernels_[index]) ? static_cast<int>(groups_.size()) : kSeveral;
        if (group >= 0) Join(groups_.emplace_back(), index);
      }
      group_of[index] = group;
      for (const TermId term : kernels_[index].Needs()) {
        reader_[term] = reader_[term] == kNobody || reader_[term] == group ? group : kSeveral;
      }
    }
    std::vector<Fused> result;
    for (int index = 0; index < std::ssize(kernels_); ++index) {
      if (group_of[index] < 0 || !groups_[group_of[index]].reduces) {
        result.push_back(std::move(kernels_[index]));
      } else if (const RowGroup& group = groups_[group_of[index]]; group.members[0] == index) {
        result.push_back(Combine(group));
      }
    }
    return result;
  }

 private:
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;

  bool Join(RowGroup& group, int index) const {
    const Fused& fused = kernels_[index];
    const int64_t results = terms_[fused.writes[0]].count;
    RowGroup next = group;
    if (const Reduce* reduce = fused.kernel.reduction()) {
      if (group.rows > 0 && (group.rows != results || group.length != reduce->span.length))
        return false;
      next.rows = results;
      next.length = reduce->span.length;
      next.reduces = true;
    } else if (group.rows == 0 && !group.members.empty()) {
      next.rows = results;
      next.length = StageOf(kernels_[group.members[0]]).program.count / results;
      if (next.length < 2 || next.length > kLongestRow) return false;
    }
    for (const MapInput& input : StageOf(fused).program.inputs)
      next.axes += input.layout.shape.size();
    if (!group.members.empty() && results != next.rows) {
      if (is_output_[fused.writes[0]]) return false;
      ++next.wide_results;
    }
    next.members.push_back(index);
    const auto agrees = [&](int member) { return Agrees(next, kernels_[member], fused.writes[0]); };
    if (!group.members.empty() &&
        (next.members.size() > kMaxStages || next.axes > kMaxAxes ||
         next.wide_results > kMaxWideResults || !std::ranges::all_of(next.members, agrees))) {
      return false;
    }
    group = std::move(next);
    return true;
  }

  // Whether `member` works on the group's rows, and reads `term` only within each.
  bool Agrees(const RowGroup& group, const Fused& member, TermId term) const {
    const MapProgram& program = StageOf(member).program;
    if (program.count != group.rows && program.count != group.rows * group.length) return false;
    const Layout in_order = Layout::RowMajor({terms_[term].count});
    const Layout spread = Layout{{group.rows, group.length}, {1, 0}}.Collapsed();
    return std::ranges::all_of(program.inputs, [&](const MapInput& input) {
      if (!input.in_memory() || member.reads[input.index] != term) return true;
      return input.source == MapInput::Source::kBuffer &&
             (input.layout == in_order ||
              (input.layout == spread && terms_[term].count == group.rows));
    });
  }

  Fused Combine(const RowGroup& group) {
    Fused all{.writes = kernels_[group.members[0]].writes};
    std::vector<TermId> results;  // By stage.
    for (auto member = group.members.rbegin(); member != group.members.rend(); ++member) {
      Fused& fused = kernels_[*member];
      Stage& stage = all.kernel.stages.emplace_back(std::move(fused.kernel.stages[0]));
      for (MapInput& input : stage.program.inputs) {
        if (!input.in_memory()) continue;
        const TermId term = fused.reads[input.index];
        if (std::ranges::count(results, term) > 0) input.source = MapInput::Source::kStage;
        input.index = IndexIn(input.in_memory() ? all.reads : results, term);
      }
      results.push_back(fused.writes[0]);
      if (is_output_[results.back()] && *member != group.members[0]) {
        stage.output = IndexIn(all.writes, results.back());
      }
      all.nodes.insert(all.nodes.end(), fused.nodes.begin(), fused.nodes.end());
    }
    std::ranges::sort(all.nodes);
    all.nodes.erase(std::unique(all.nodes.begin(), all.nodes.end()), all.nodes.end());
    return all;
  }

  const Terms& terms_;
  std::vector<Fused> kernels_;
  IdVector<TermId, bool> is_output_;
  IdVector<TermId, int> reader_;  // The one group that reads it.
  std::vector<RowGroup> groups_;
};

}  // namespace

std::vector<Fused> FuseRows(const Terms& terms, std::vector<Fused> kernels) {
  return RowFuser(terms, std::move(kernels)).Run();
}

}  // namespace tensord
