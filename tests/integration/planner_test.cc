// What the planner does to a graph, as Explain and graph ids show it.
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include "tests/support/device_test.h"

namespace tensord::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Name = Program::Name;

class Planner : public ::testing::Test {
 protected:
  Name Input(const Shape& shape, DType dtype = kFloat32) {
    return program_.Input(TensorType{dtype, shape});
  }
  Name Op(const char* op, std::vector<Program::Use> operands, Attributes attributes = {}) {
    return program_.Add(op, std::move(operands), std::move(attributes));
  }
  v1::ExplainResponse Explain() {
    return Must(server_.client().Explain(program_.ToGraph(), program_.inputs()));
  }
  Strings Steps() {
    const v1::ExplainResponse plan = Explain();
    Strings steps;
    for (const v1::Step& step : plan.steps()) steps.push_back(absl::StrJoin(step.ops(), " "));
    return steps;
  }

  Server server_;
  Program program_;
};

TEST_F(Planner, FusesAChainIntoOneStepThatNeedsNoMemoryOfItsOwn) {
  const Name a = Input({1 << 20});
  const Name product = Op("multiply", {Op("sin", {a}), Input({1 << 20})});
  Op("multiply", {Op("tanh", {Op("add", {product, Input({1 << 20})})}), a});
  EXPECT_THAT(Steps(), ElementsAre("sin multiply add tanh multiply"));
  const v1::ExplainResponse plan = Explain();
  EXPECT_EQ(plan.steps(0).primitive(), "map");
  EXPECT_EQ(plan.peak_bytes(), 12 << 20);
  EXPECT_EQ(plan.outputs(0).dtype(), v1::DATA_TYPE_FLOAT32);
  EXPECT_THAT(plan.outputs(0).shape(), ElementsAre(1 << 20));
  EXPECT_EQ(plan.outputs(0).content_case(), v1::Tensor::CONTENT_NOT_SET);
}

TEST_F(Planner, FusesAcrossReshapesTilesAndPromotion) {
  const Name tiled = Op("tile", {Input({2, 3}, kInt8)}, {{"repetitions", {2, 2}}});
  const Name reshaped = Op("reshape", {Op("sin", {tiled})}, {{"shape", {3, 8}}});
  Op("add", {reshaped, Input({8}, kFloat64)});
  EXPECT_THAT(Steps(), ElementsAre("tile sin add"));
}

TEST_F(Planner, ComputesABroadcastOperandOnce) {
  Op("add", {Op("sin", {Input({100, 1})}), Input({100})});
  EXPECT_THAT(Steps(), ElementsAre("sin", "add"));
}

TEST_F(Planner, DropsDeadNodesAndNoOps) {
  const Name x = Input({4, 1});
  Op("exp", {x});
  const Name same = Op("cast", {Op("identity", {x})}, {{"dtype", kFloat32}});
  const Name tiled = Op("tile", {same}, {{"repetitions", {1, 1, 1}}});
  Op("reshape", {Op("squeeze", {tiled})}, {{"shape", {2, 2}}});
  EXPECT_THAT(Steps(), IsEmpty());
}

TEST_F(Planner, SharesCommonSubexpressions) {
  const Name x = Input({8});
  Op("add", {Op("sin", {Op("multiply", {x, 2})}), Op("sin", {Op("multiply", {x, 2.0})})});
  EXPECT_THAT(Steps(), ElementsAre("multiply sin add"));
}

TEST_F(Planner, TellsZerosApartByTheirSign) {
  const Name x = Input({8});
  Op("add", {Op("divide", {x, 0.0}), Op("divide", {x, -0.0})});
  EXPECT_THAT(Steps(), ElementsAre("divide divide add"));
}

TEST_F(Planner, MergesOnlyHarmlessCastChains) {
  const Name wide = Op("cast", {Input({8}, kFloat16)}, {{"dtype", kFloat64}});
  Op("cast", {wide}, {{"dtype", kFloat16}});
  EXPECT_THAT(Steps(), IsEmpty());
  Op("cast", {Op("cast", {wide}, {{"dtype", kInt32}})}, {{"dtype", kBool}});
  EXPECT_THAT(Steps(), ElementsAre("cast cast"));
}

TEST_F(Planner, FoldsOnlySmallConstants) {
  const Name small = Op("exp", {Op("add", {Tensor::Of<float>({1, 2}), 1})});
  Op("multiply", {Input({2}), small});
  EXPECT_THAT(Steps(), ElementsAre("multiply"));
  Op("tile", {small}, {{"repetitions", 1 << 20}});
  EXPECT_THAT(Steps(), ElementsAre("tile"));
}

TEST_F(Planner, ExplainsWhatWouldNotFitInMemory) {
  Op("add", {Input({1 << 28, 1}), Input({1 << 28})});
  EXPECT_EQ(Explain().peak_bytes(), (uint64_t{4} << 56) + (uint64_t{8} << 28));
}

TEST_F(Planner, NamesStayTextInThePicture) {
  const v1::Graph graph = Must(ParseGraph(R"pb(
    inputs: "a\"]; evil [\n"
    nodes {
      op: "sin"
      inputs { name: "a\"]; evil [\n" }
      outputs: "y\\"
    }
    outputs: "y\\"
  )pb"));
  const std::string dot = Must(server_.client().Explain(graph, {1.0})).dot();
  EXPECT_THAT(dot, HasSubstr(R"(label="a\"]; evil [\n"])"));
  EXPECT_THAT(dot, HasSubstr(R"(label="y\\\nfloat64[]")"));
}

TEST(GraphIds, FollowTheGraphAlone) {
  const auto id_on = [](const Server& server, float last, int64_t input_size) {
    std::vector<float> constant(1000, 1);
    constant.back() = last;
    Program program;
    program.Input(Tensor::Of(std::vector<float>(input_size)));
    program.Add("sin", {Tensor::Of(constant)});
    return Must(server.client().Run(program.ToGraph(), program.inputs())).graph_id;
  };
  const Server one;
  const Server other;
  const std::string id = id_on(one, 1, 1);
  EXPECT_EQ(id.size(), 64);
  EXPECT_TRUE(Failed(other.client().RunById(id, {1}).status(), absl::StatusCode::kNotFound,
                     Reason::kGraphNotFound, {id, "send the graph"}));
  EXPECT_EQ(id_on(other, 1, 5000), id);
  EXPECT_NE(id_on(one, 2, 1), id);
}

TEST(GraphIds, AreForgottenWhenTheCacheIsFull) {
  const Server server({"--cache-size", "64KiB"});
  const Tensor x = Tensor::Of<float>({1});
  const auto run = [&](int length) {
    return Must(server.client().Run(Chain(x, "sin", length).ToGraph(), {x})).graph_id;
  };
  const std::string first = run(1);
  for (int length = 2; length < 40; ++length) run(length);
  EXPECT_EQ(ReasonOf(server.client().RunById(first, {x}).status()), Reason::kGraphNotFound);
  EXPECT_EQ(run(1), first);
  EXPECT_TRUE(server.client().RunById(first, {x}).ok());
}

}  // namespace
}  // namespace tensord::testing
