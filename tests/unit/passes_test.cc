// Each of the planner's passes by itself, with no server.
#include <deque>

#include <gmock/gmock.h>

#include "kernels/cpu/cpu_device.h"
#include "kernels/graph/assign.h"
#include "kernels/graph/frame.h"
#include "kernels/graph/infer.h"
#include "kernels/ops/expression.h"
#include "tests/support/common.h"

namespace tensord::testing {
namespace {

using enum DType;
using enum Ownership;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Name = std::string_view;
using Uses = std::vector<GraphChecker::NamedOperand>;

constexpr int64_t kRow = 8192;
constexpr size_t kRowBytes = kRow * sizeof(float);
const Shape kMatrix = {256, kRow};

// Builds a graph, and takes it as far as a test asks.
class Pass : public ::testing::Test {
 protected:
  Name Input(InputType type) {
    types_.push_back(std::move(type));
    EXPECT_EQ(checker_.AddInput(NewName()), absl::OkStatus());
    return names_.back();
  }
  Name Input(const Shape& shape, DType dtype = kFloat32) {
    return Input(TensorInput{{dtype, shape}});
  }
  Name Resident(Ownership ownership, const Shape& shape = kMatrix) {
    return Input(TensorInput{{kFloat32, shape}, {}, Home::kSession, ownership});
  }

  Name Add(const char* op, Uses uses, Attributes attributes = {}) {
    EXPECT_EQ(checker_.AddNode(op, std::move(uses), std::move(attributes), {NewName()}),
              absl::OkStatus());
    return names_.back();
  }
  Name Rows(Name x, int64_t start, int64_t stop) {
    return Add("slice", {x}, {{"starts", start}, {"stops", stop}});
  }
  Name SetRows(Name x, int64_t start, int64_t stop, GraphChecker::NamedOperand values) {
    return Add("update_slice", {x, std::move(values)}, {{"starts", start}, {"stops", stop}});
  }

  const Graph& Finish(const std::vector<Name>& outputs) {
    GraphChecker checker = checker_;
    for (const Name output : outputs) EXPECT_EQ(checker.AddOutput(output), absl::OkStatus());
    return graph_ = Must(std::move(checker).Finish());
  }
  Terms Lowered(const std::vector<Name>& outputs) {
    return Must(Lower(Finish(outputs), types_, cpu_->abilities()));
  }
  Plan Planned(const std::vector<Name>& outputs) {
    return Must(MakePlan(Finish(outputs), types_, *cpu_));
  }

  // Each as "primitive: its ops".
  std::string Describe(const Kernel& kernel, const std::vector<int>& nodes) const {
    std::string text = std::string(kernel.traits().name) + ":";
    for (const int node : nodes) text.append(" ").append(graph_.nodes[node].op->name);
    return text;
  }
  Strings Describe(const std::vector<Fused>& kernels) const {
    Strings texts;
    for (const Fused& fused : kernels) texts.push_back(Describe(fused.kernel, fused.nodes));
    return texts;
  }
  Strings Describe(const Plan& plan) const {
    Strings texts;
    for (const Plan::Step& step : plan.steps) {
      texts.push_back(Describe(step.executable->kernel(), step.nodes));
    }
    return texts;
  }

  std::unique_ptr<Device> cpu_ = Must(cpu::OpenDevice({.threads = 2}));
  std::vector<InputType> types_;
  Graph graph_;

 private:
  Name NewName() { return names_.emplace_back("v" + std::to_string(names_.size())); }

  std::deque<std::string> names_;
  GraphChecker checker_;
};

using Lowering = Pass;

TEST_F(Lowering, SharesEqualTermsButNoCopies) {
  const Name x = Input({8});
  const Terms terms =
      Lowered({Add("sin", {x}), Add("sin", {x}), Add("copy", {x}), Add("copy", {x})});
  EXPECT_EQ(terms.outputs[0].term, terms.outputs[1].term);
  EXPECT_NE(terms.outputs[2].term, terms.outputs[3].term);
}

TEST_F(Lowering, InputsWithOneBufferAreOneTerm) {
  const Name x = Resident(kDonated);
  const Name same = Input(TensorInput{{kFloat32, kMatrix}, {}, Home::kSession, kDonated, 0});
  const Plan plan = Planned({Add("multiply", {x, same})});
  EXPECT_EQ(plan.inputs.size(), 1);
  EXPECT_EQ(plan.peak_bytes, 0);
}

TEST_F(Lowering, OnlyIndicesThatTheHostCannotSeeNeedAKernel) {
  const Name x = Input({8});
  const Name scalar = Input(ScalarInput(3));
  const Name tensor = Input({4}, kInt32);
  const Plan on_host =
      Planned({Add("take", {x, scalar}), Add("take", {x, Tensor::Of<int>({1, 7})})});
  EXPECT_THAT(Describe(on_host), ElementsAre("map: take", "map: take"));
  EXPECT_EQ(on_host.preconditions.size(), 1);
  const Plan on_device = Planned({Add("take", {x, tensor})});
  EXPECT_THAT(Describe(on_device), ElementsAre("check: take", "map: take"));
  EXPECT_THAT(std::string(on_device.statuses.at(0).diagnosis(8 + 9).message()),
              HasSubstr("index 9 is out of range"));
  EXPECT_THAT(std::string(on_device.statuses.at(0).diagnosis(-2).message()),
              HasSubstr("index -10 is out of range"));
}

TEST_F(Lowering, APrimitiveMayHaveSeveralResultsAndAStatus) {
  // No device runs this one, so its primitive is borrowed.
  const auto lower = [](const OpCall& call) -> tensord::Lowered {
    const std::vector<TensorType> types = {{kFloat32, {8}}, {kInt64, {2}}, {kFloat64, {3}}};
    const auto run = [&] {
      return call.emit.RunForAll(Check{0}, types, call.operands,
                                 [](uint64_t) { return absl::InvalidArgumentError("singular"); });
    };
    return run()[1] + run()[1];
  };
  const Op op{.name = "factor", .inputs = {"x"}, .lower = lower};
  graph_ = Must(Graph::OfOneOp(op, {true}, {}));
  const Plan plan =
      Must(MakePlan(graph_, std::vector<InputType>{TensorInput{{kFloat32, {8}}}}, *cpu_));
  ASSERT_THAT(Describe(plan), ElementsAre("check: factor", "map: factor"));
  const Plan::Step& step = plan.steps[0];
  ASSERT_EQ(step.writes.size(), 3);
  EXPECT_EQ(step.status, 0);
  EXPECT_THAT(step.frees, ElementsAre(step.reads[0], step.writes[0], step.writes[2]));
  EXPECT_THAT(plan.steps[1].reads, ElementsAre(step.writes[1]));
  EXPECT_EQ(plan.peak_bytes, 32 + 32 + 16 + 24 + sizeof(uint64_t));
}

using Fusing = Pass;

TEST_F(Fusing, AMapWithTwoReadersIsComputedOnce) {
  const Name shared = Add("sin", {Input({8})});
  EXPECT_THAT(Describe(Fuse(Lowered({Add("cos", {shared}), Add("exp", {shared})}))),
              ElementsAre("map: sin", "map: cos", "map: exp"));
}

TEST_F(Fusing, ALongChainIsCut) {
  Name x = Input({8});
  for (int i = 0; i < MapProgram::kMaxInstructions + 1; ++i) x = Add("sin", {x});
  EXPECT_EQ(Fuse(Lowered({x})).size(), 2);
}

TEST_F(Fusing, ARowKernelAlsoWritesTheRowsValuesThatAreOutputs) {
  const Name x = Input(kMatrix);
  const Name largest = Add("max", {x}, {{"axis", 1}, {"keepdims", true}});
  const Name shifted = Add("subtract", {x, largest});
  const std::vector<Fused> kernels = Fuse(Lowered({largest, shifted}));
  ASSERT_THAT(Describe(kernels), ElementsAre("reduce: max subtract"));
  EXPECT_EQ(kernels[0].writes.size(), 2);
  EXPECT_EQ(kernels[0].kernel.stages[0].output, 1);
  EXPECT_EQ(Fuse(Lowered({shifted, Add("max", {shifted}, {{"axis", 1}})})).size(), 2);
}

TEST_F(Fusing, AReadOfTheOldValueIsNotPutOffPastItsUpdate) {
  const Name x = Resident(kDonated);
  const Name old = Add("sin", {Rows(x, 0, 1)});
  EXPECT_THAT(Describe(Fuse(Lowered({SetRows(SetRows(x, 0, 1, 0), 1, 2, old)}))),
              ElementsAre("map: sin", "scatter: update_slice", "scatter: update_slice"));
}

class Scheduling : public Pass {
 protected:
  Schedule Scheduled(const std::vector<Name>& outputs) {
    const Terms terms = Lowered(outputs);
    return MakeSchedule(terms, Fuse(terms));
  }
};

TEST_F(Scheduling, ReadersOfTheOldValueGoBeforeItsUpdate) {
  const Name x = Resident(kDonated);
  const Schedule schedule = Scheduled({SetRows(x, 0, 1, 0), Add("cos", {Rows(x, 0, 1)})});
  EXPECT_THAT(Describe(schedule.kernels), ElementsAre("map: cos", "scatter: update_slice"));
  EXPECT_TRUE(schedule.kernels[1].donor);
  EXPECT_FALSE(schedule.commit);
}

TEST_F(Scheduling, AReplacedInputIsWrittenAfterAllThatCanFail) {
  const Name x = Resident(kReplaced);
  const Name table = Input({8});
  const Name indices = Input({4}, kInt64);
  const Schedule schedule = Scheduled({Add("add", {x, 1}), Add("take", {table, indices})});
  EXPECT_THAT(Describe(schedule.kernels), ElementsAre("check: take", "map: take", "map: add"));
  EXPECT_EQ(schedule.commit, 2);
}

TEST_F(Scheduling, AReplacedInputIsLeftAloneIfItsNewValueCanStillFail) {
  const Name updated = SetRows(Resident(kReplaced), 0, 1, 0);
  const Name indices =
      Add("cast", {Add("slice", {updated}, {{"starts", {0, 0}}, {"stops", {1, 4}}})},
          {{"dtype", kInt64}});
  const Schedule schedule = Scheduled({updated, Add("take", {updated, indices}, {{"axis", 0}})});
  EXPECT_FALSE(schedule.commit);
  EXPECT_FALSE(schedule.kernels[0].donor);
}

TEST_F(Scheduling, NoCallOfALibraryFollowsACommit) {
  const Name x = Resident(kReplaced);
  const Name weights = Input({kRow, 4});
  const Name updated = SetRows(x, 0, 1, Scalar(0));
  EXPECT_TRUE(Scheduled({updated, Add("matmul", {x, weights})}).commit);
  EXPECT_FALSE(Scheduled({updated, Add("matmul", {updated, weights})}).commit);
}

TEST_F(Scheduling, OnlyLittleWorkMayFollowACommit) {
  const Name x = Resident(kReplaced);
  const Name small = Resident(kReplaced, {kNotWorthACommit / sizeof(float)});
  const Name updated = SetRows(x, 0, 1, 0);
  EXPECT_TRUE(Scheduled({updated, Add("sum", {updated})}).commit);
  EXPECT_FALSE(Scheduled({updated, Add("sort", {Add("sin", {updated})})}).commit);
  EXPECT_TRUE(Scheduled({Add("sin", {x})}).commit);
  EXPECT_FALSE(Scheduled({Add("sin", {Add("sin", {Add("sin", {x})})})}).commit);
  EXPECT_FALSE(Scheduled({Add("add", {small, 1})}).commit);
}

TEST_F(Scheduling, NothingIsWrittenOverThatIsBorrowedOrAnOutputOrReadOutOfOrder) {
  const Name borrowed = Resident(kBorrowed);
  const Name donated = Resident(kDonated);
  EXPECT_FALSE(Scheduled({Add("sin", {borrowed})}).kernels[0].donor);
  EXPECT_TRUE(Scheduled({Add("sin", {donated})}).kernels[0].donor);
  EXPECT_FALSE(Scheduled({Add("sin", {donated}), donated}).kernels[0].donor);
  EXPECT_FALSE(Scheduled({Add("sin", {Add("flip", {donated})})}).kernels[0].donor);
}

using Assigning = Pass;

TEST_F(Assigning, AnUpdateCopiesItsBaseOnlyIfThatIsBorrowed) {
  const Name borrowed = Resident(kBorrowed);
  const Name replaced = Resident(kReplaced);
  const Plan copying = Planned({SetRows(borrowed, 5, 6, 1)});
  EXPECT_THAT(Describe(copying), ElementsAre("map: update_slice", "scatter: update_slice"));
  EXPECT_EQ(copying.peak_bytes / kRowBytes, kMatrix[0]);
  const Plan in_place = Planned({SetRows(replaced, 5, 6, 1)});
  EXPECT_THAT(Describe(in_place), ElementsAre("scatter: update_slice"));
  EXPECT_EQ(in_place.peak_bytes, sizeof(float));
  EXPECT_LT(in_place.work, 2 * kRow);
  EXPECT_TRUE(in_place.inputs[1].is_overwritten);
}

TEST_F(Assigning, ValuesAreStagedOnlyIfTheyMayOverlapTheirPlaces) {
  const Name x = Resident(kReplaced);
  const auto rows_staged = [&](Name values) {
    const Plan plan = Planned({SetRows(x, 5, 7, values)});
    EXPECT_EQ(plan.commit, 0);
    return plan.peak_bytes / kRowBytes;
  };
  EXPECT_EQ(rows_staged(Rows(x, 7, 9)), 0);
  EXPECT_EQ(rows_staged(Add("add", {Rows(x, 5, 7), 1})), 0);
  EXPECT_EQ(rows_staged(Rows(x, 6, 8)), 2);
  EXPECT_EQ(rows_staged(Add("flip", {Rows(x, 5, 7)})), 2);
}

TEST_F(Assigning, AnInputThatALaterSegmentNeedsCountsToTheEnd) {
  const Name x = Input(TensorInput{{kFloat32, {kRow}}, {}, Home::kHost, kBorrowed});
  const Name total = Add("sum", {x}, {{"keepdims", true}});
  EXPECT_GE(Planned({Add("tile", {total}, {{"repetitions", kRow}})}).peak_bytes, 2 * kRowBytes);
}

TEST_F(Assigning, OnlyEqualKernelsShareAnExecutable) {
  const Name x = Resident(kBorrowed);
  const Name y = Resident(kBorrowed);
  const Plan plan = Planned({Add("sin", {Rows(x, 0, 2)}), Add("sin", {Rows(y, 0, 2)}),
                             Add("sin", {Rows(y, 1, 3)}), Add("cos", {Rows(y, 0, 2)})});
  ASSERT_EQ(plan.steps.size(), 4);
  EXPECT_EQ(plan.steps[0].executable, plan.steps[1].executable);
  EXPECT_NE(plan.steps[1].executable, plan.steps[2].executable);
  EXPECT_NE(plan.steps[1].executable, plan.steps[3].executable);
}

TEST_F(Assigning, TheCommitAllocatesForAllThatFollow) {
  const Name updated = SetRows(Resident(kReplaced), 5, 6, 1);
  const Plan plan = Planned({updated, Add("cos", {Rows(updated, 5, 6)})});
  ASSERT_EQ(plan.commit, 0);
  EXPECT_THAT(plan.steps[0].allocates, ElementsAre(plan.outputs[1].slot));
  EXPECT_THAT(plan.steps[1].allocates, IsEmpty());
}

TEST_F(Assigning, SmallValuesTakeTurnsInAFewBuffers) {
  Name x = Input({8});
  for (int i = 0; i < 100; ++i) x = Add("cumulative_sum", {x});
  const Plan plan = Planned({x});
  EXPECT_EQ(plan.steps.size(), 100);
  EXPECT_EQ(plan.slots.size(), 3);
}

TEST_F(Assigning, AWorkspaceCountsTowardsThePeak) {
  const Plan plan = Planned({Add("sort", {Resident(kBorrowed, {16 * kRow})})});
  ASSERT_TRUE(plan.steps.at(0).workspace);
  EXPECT_EQ(plan.peak_bytes, 2 * (16 * kRowBytes));
}

class Segments : public Pass {
 protected:
  // A node that only measures has "?" after its op.
  std::vector<Strings> Split(const std::vector<Name>& outputs) {
    std::vector<Strings> segments;
    for (const Program::Segment& segment : Program(Finish(outputs)).segments) {
      Strings& ops = segments.emplace_back();
      for (const Graph::Node& node : segment.graph.nodes) {
        ops.push_back(std::string(node.op->name) + (node.only_measures ? "?" : ""));
      }
    }
    return segments;
  }
};

TEST_F(Segments, OnlyWhatAnExtentNeedsRunsBeforeIt) {
  const Name x = Input({8});
  const Name other = Add("sin", {x});
  const Name mask = Add("less", {x, 0});
  const Name first = Add("select_mask", {x, mask});
  const Name second = Add("nonzero", {mask});
  EXPECT_THAT(Split({other, Add("unique_values", {first}), second}),
              ElementsAre(ElementsAre("less", "select_mask?", "nonzero?"),
                          ElementsAre("select_mask", "unique_values?"),
                          ElementsAre("sin", "nonzero", "unique_values")));
}

TEST_F(Segments, ARepeatByALiteralNeedsNoMeasuring) {
  const Name x = Input({8});
  const Name times = Input(ScalarInput(2));
  EXPECT_EQ(Split({Add("repeat", {x, 2})}).size(), 1);
  EXPECT_EQ(Split({Add("repeat", {x, times})}).size(), 2);
}

TEST_F(Segments, EachTakesOnlyTheValuesThatItUses) {
  Name x = Input({8}, kInt64);
  std::vector<Name> all;
  for (int i = 0; i < 1000; ++i) all.push_back(x = Add("nonzero", {x}));
  const Program program(Finish(all));
  ASSERT_EQ(program.segments.size(), 1001);
  for (size_t i = 0; i < 1000; ++i) EXPECT_LE(program.segments[i].inputs.size(), 5);
}

TEST_F(Segments, ASessionsTensorIsWrittenOverOnlyInTheLast) {
  const Name x = Input({8});
  const Program program(Finish({Add("nonzero", {Add("sin", {x})})}));
  const auto ownership_at = [&](Home home) {
    const Frame frame(program, *cpu_,
                      {Frame::Held{{{kFloat32, {8}}, {}, home, kDonated}, Buffer::OnHeap(32)}});
    return std::get<TensorInput>(frame.Types()[0]).ownership;
  };
  EXPECT_EQ(ownership_at(Home::kHost), kDonated);
  EXPECT_EQ(ownership_at(Home::kSession), kBorrowed);
}

class Inferring : public Pass {
 protected:
  Shape ShapeOf(Name value) { return Must(InferTypes(Finish({value}), types_)).at(0).shape; }
};

TEST_F(Inferring, SaysWhichExtentsAreUnknown) {
  const Name matrix = Input({100, 4});
  const Name mask = Input({100}, kBool);
  const Name five = Input({5, 1});
  const Name rows = Add("select_mask", {matrix, mask});
  EXPECT_THAT(ShapeOf(rows), ElementsAre(-1, 4));
  EXPECT_THAT(ShapeOf(Add("sum", {rows}, {{"axis", 0}})), ElementsAre(4));
  EXPECT_THAT(ShapeOf(Add("matmul", {Add("matrix_transpose", {rows}), rows})), ElementsAre(4, 4));
  EXPECT_THAT(ShapeOf(Add("add", {rows, five})), ElementsAre(5, 4));
  EXPECT_THAT(ShapeOf(Add("reshape", {rows}, {{"shape", {2, 34}}})), ElementsAre(2, 34));
  EXPECT_THAT(ShapeOf(Add("reshape", {rows}, {{"shape", {-1, 7919}}})), ElementsAre(-1, 7919));
  EXPECT_THAT(ShapeOf(Rows(rows, 0, 1)), ElementsAre(-1, 4));
  EXPECT_THAT(ShapeOf(Rows(rows, 900'000'000, 900'000'005)), ElementsAre(-1, 4));
}

TEST_F(Inferring, AcceptsWhatOnlySomeExtentsMakeRight) {
  const Name vector = Input({kUnknownExtent});
  const Name matrix = Input({kUnknownExtent, kUnknownExtent});
  const Name five = Input({5});
  const Name known = Input({3, 4});
  EXPECT_THAT(ShapeOf(SetRows(vector, 3, INT64_MAX, five)), ElementsAre(-1));
  const Attributes every_other = {{"starts", 0}, {"stops", INT64_MAX}, {"steps", 2}};
  EXPECT_THAT(ShapeOf(Add("update_slice", {vector, five}, every_other)), ElementsAre(-1));
  EXPECT_EQ(ShapeOf(Add("stack", {matrix, matrix, matrix, known})).size(), 3);
}

TEST_F(Inferring, RefusesARankThatDependsOnData) {
  const Name rows = Input({kUnknownExtent, 4});
  const auto types = InferTypes(Finish({Add("squeeze", {rows})}), types_);
  EXPECT_THAT(std::string(types.status().message()), HasSubstr("rank of its result"));
}

TEST_F(Inferring, RefusesWhatNoExtentMakesRight) {
  const Name rows = Input({kUnknownExtent, 4});
  const Name other = Input({3});
  const auto types = InferTypes(Finish({Add("add", {rows, other})}), types_);
  EXPECT_THAT(std::string(types.status().message()),
              HasSubstr("cannot broadcast shapes [-1, 4] and [3]"));
}

}  // namespace
}  // namespace tensord::testing
