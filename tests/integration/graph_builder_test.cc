// The C++ graph builder: its graphs compute what their expressions say, on the real server.
#include "tensord/graph_builder.h"

#include <complex>

#include <gmock/gmock.h>

#include "tests/support/server.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;

class GraphBuilding : public ::testing::Test {
 protected:
  absl::StatusOr<Result> Run() { return server_.client().Run(Must(builder_.Build()), inputs_); }

  // Makes `value` the next output, and computes it.
  template <class T = int64_t>
  std::vector<T> Compute(const GraphValue& value) {
    builder_.Output("out" + std::to_string(outputs_++), value);
    const Tensor tensor = Must(Run()).outputs.back();
    return {tensor.values<T>().begin(), tensor.values<T>().end()};
  }

  GraphValue Input(const std::string& name, const Operand& operand) {
    inputs_.push_back(operand);
    return builder_.Input(name);
  }

  const Server server_;
  GraphBuilder builder_;
  std::vector<Operand> inputs_;
  int outputs_ = 0;
  const GraphValue x_ = Input("x", Tensor::Of<int64_t>({-4, 2, 5}));
};

::testing::AssertionResult Malformed(const absl::Status& status, const Strings& parts) {
  return Failed(status, absl::StatusCode::kInvalidArgument, Reason::kMalformed, parts);
}

TEST_F(GraphBuilding, ArithmeticTakesNumbersOnEitherSide) {
  EXPECT_THAT(Compute(x_ + x_ * x_), ElementsAre(12, 6, 30));
  EXPECT_THAT(Compute(x_ - 1), ElementsAre(-5, 1, 4));
  EXPECT_THAT(Compute(1 - x_), ElementsAre(5, -1, -4));
  EXPECT_THAT(Compute(-x_), ElementsAre(4, -2, -5));
  EXPECT_THAT(Compute(x_ % 3), ElementsAre(2, 2, 2));
  EXPECT_THAT(Compute<double>(x_ / 2), ElementsAre(-2, 1, 2.5));
  EXPECT_THAT(Compute<double>(10 / x_), ElementsAre(-2.5, 5, 2));
  using Complex = std::complex<double>;
  EXPECT_THAT(Compute<Complex>(Complex(0, 1) * x_),
              ElementsAre(Complex(0, -4), Complex(0, 2), Complex(0, 5)));
}

TEST_F(GraphBuilding, ComparisonsTakeNumbersOnEitherSide) {
  EXPECT_THAT(Compute<bool>(x_ < 2), ElementsAre(true, false, false));
  EXPECT_THAT(Compute<bool>(x_ <= 2), ElementsAre(true, true, false));
  EXPECT_THAT(Compute<bool>(2 > x_), ElementsAre(true, false, false));
  EXPECT_THAT(Compute<bool>(2 >= x_), ElementsAre(true, true, false));
  EXPECT_THAT(Compute<bool>(2 == x_), ElementsAre(false, true, false));
  EXPECT_THAT(Compute<bool>(x_ != 2), ElementsAre(true, false, true));
  EXPECT_THAT(Compute<bool>(x_ == x_ % 3), ElementsAre(false, true, false));
}

TEST_F(GraphBuilding, BitwiseOperatorsServeIntegersAndMasks) {
  EXPECT_THAT(Compute(x_ & 6), ElementsAre(4, 2, 4));
  EXPECT_THAT(Compute(x_ | 6), ElementsAre(-2, 6, 7));
  EXPECT_THAT(Compute(x_ ^ 6), ElementsAre(-6, 4, 3));
  EXPECT_THAT(Compute<bool>(~((x_ > 0) & (x_ < 5))), ElementsAre(true, false, true));
}

TEST_F(GraphBuilding, AssignmentLeavesCopiesAlone) {
  GraphValue y = x_;
  y *= y;
  y -= 1;
  EXPECT_THAT(Compute(y), ElementsAre(15, 3, 24));
  EXPECT_THAT(Compute(x_), ElementsAre(-4, 2, 5));
}

TEST_F(GraphBuilding, NumbersFollowTheTensorsDType) {
  const GraphValue floats = Input("floats", Tensor::Of<float>({1, 2}));
  EXPECT_THAT(Compute<float>(0.5 * floats + Input("offset", 3.0)), ElementsAre(3.5, 4));
}

TEST_F(GraphBuilding, OpsTakeAttributesAndOptionalOperands) {
  EXPECT_THAT(Compute(builder_.Apply("clip", {x_, std::nullopt, 3})), ElementsAre(-4, 2, 3));
  EXPECT_THAT(Compute<int8_t>(builder_.Apply("arange", {}, {{"stop", 2}, {"dtype", DType::kInt8}})),
              ElementsAre(0, 1));
}

TEST_F(GraphBuilding, OpsMayHaveSeveralResults) {
  const auto [values, indices] = builder_.Apply<2>("top_k", {x_}, {{"k", 2}});
  EXPECT_THAT(Compute(indices), ElementsAre(2, 1));
  EXPECT_THAT(Compute(values), ElementsAre(5, 2));
  const std::vector<GraphValue> parts = builder_.ApplyN(3, "unstack", {x_});
  EXPECT_THAT(Compute(builder_.Apply("stack", {parts.rbegin(), parts.rend()})),
              ElementsAre(5, 2, -4));
}

TEST_F(GraphBuilding, TensorsBecomeConstants) {
  const Tensor tens = Tensor::Of<int64_t>({10, 20, 30});
  EXPECT_THAT(Compute(tens - x_), ElementsAre(14, 18, 25));
  EXPECT_THAT(Compute(builder_.Constant(tens)), ElementsAre(10, 20, 30));
  EXPECT_THAT(Compute(builder_.Apply("concat", {Tensor::Of<int64_t>({}), x_})),
              ElementsAre(-4, 2, 5));
}

TEST_F(GraphBuilding, AConstantIsSentOnce) {
  const Tensor ones = Tensor::Of(std::vector<int64_t>(1000, 1));
  const GraphValue constant = builder_.Constant(ones);
  EXPECT_THAT(Compute(builder_.Apply("sum", {constant + constant})), ElementsAre(2000));
  EXPECT_LT(Must(builder_.Build()).ByteSizeLong(), 2 * ones.bytes().size());
}

TEST_F(GraphBuilding, OutputsKeepTheirNamesAndOrder) {
  const GraphValue twice = x_ * 2;
  builder_.Output("later", twice + 1);
  builder_.Output("twice", twice);
  builder_.Output("again", twice);
  builder_.Output("x", x_);
  builder_.Output("copy", x_);
  EXPECT_THAT(Must(builder_.Build()).outputs(),
              ElementsAre("later", "twice", "again", "x", "copy"));
  std::vector<int64_t> firsts;
  for (const Tensor& output : Must(Run()).outputs) firsts.push_back(output.values<int64_t>()[0]);
  EXPECT_THAT(firsts, ElementsAre(-7, -8, -8, -4, -4));
}

TEST_F(GraphBuilding, NoNameIsReserved) {
  const GraphValue twice = x_ * 2;
  const std::string made_up = Must(builder_.Build()).nodes(0).outputs(0);
  EXPECT_THAT(Compute(twice + Input(made_up, 10) + Input(made_up + "_", 100) + Input("0", 1000)),
              ElementsAre(1102, 1114, 1120));
}

TEST_F(GraphBuilding, OperandsAreBoundByName) {
  // The compiler chooses the order of these two calls.
  const auto input = [&](const char* name) { return builder_.Input(name); };
  builder_.Output("y", input("a") - input("b") + x_);
  const v1::Graph graph = Must(builder_.Build());
  const Client client = server_.client();
  const Result result = Must(client.Run(graph, {{"b", 1}, {"x", inputs_[0]}, {"a", 100}}));
  EXPECT_EQ(result.outputs[0].values<int64_t>()[0], 95);
  const TensorType type{DType::kInt8, {7}};
  EXPECT_THAT(Must(client.Explain(graph, {{"b", type}, {"x", 1}, {"a", 1}})).outputs(0).shape(),
              ElementsAre(7));
  EXPECT_TRUE(Malformed(client.Run(graph, {{"x", 1}, {"a", 1}}).status(), {"b", "no operand"}));
  EXPECT_TRUE(Malformed(client.Run(graph, {{"c", 1}}).status(), {"no input", "c"}));
  EXPECT_TRUE(Malformed(client.Run(graph, {}).status(), {"3"}));
}

TEST_F(GraphBuilding, InputsOfOneExpressionCountAsWritten) {
  const auto difference = [](const GraphValue& a, const GraphValue& b) { return a - b; };
  builder_.Output("y", builder_.Input("d") - builder_.Input("c") * builder_.Input("b") -
                           difference(builder_.Input("f"), builder_.Input("e")));
  for (const char* name : {"h", "g"}) builder_.Input(name);
  EXPECT_THAT(Must(builder_.Build()).inputs(), ElementsAre("x", "d", "c", "b", "f", "e", "h", "g"));
  inputs_ = {0, 100, 2, 3, 10, 1, 0, 0};
  EXPECT_EQ(Must(Run()).outputs[0].values<int64_t>()[0], 85);
}

TEST_F(GraphBuilding, InputsOfAFunctionComeAfterThoseOfItsArguments) {
  const auto layer = [&](const GraphValue& a) { return a * builder_.Input("weight"); };
  builder_.Output("y", layer(builder_.Input("a")));
  EXPECT_THAT(Must(builder_.Build()).inputs(), ElementsAre("x", "a", "weight"));
}

TEST_F(GraphBuilding, TheServerFusesAndExplainsTheGraph) {
  builder_.Output("y", builder_.Apply("sin", {x_}) * 2 + 1);
  const TensorType type{DType::kFloat32, {8, 8}};
  const auto plan = Must(server_.client().Explain(Must(builder_.Build()), {type}));
  ASSERT_EQ(plan.steps_size(), 1);
  EXPECT_THAT(plan.steps(0).ops(), ElementsAre("sin", "multiply", "add"));
}

TEST_F(GraphBuilding, TheServerRefusesANameGivenTwice) {
  builder_.Output("x", x_ + 1);
  EXPECT_TRUE(Malformed(Run().status(), {"x", "already taken"}));
}

TEST_F(GraphBuilding, TheServerRefusesAWrongCountOfResults) {
  builder_.Output("best", builder_.Apply("top_k", {x_}, {{"k", 1}}));
  EXPECT_TRUE(Malformed(Run().status(), {"best", "top_k", "has 2 results"}));
}

TEST_F(GraphBuilding, AnOperandOfAnotherBuilderIsAnError) {
  GraphBuilder other;
  // Both values have the same name and place, so nothing but their builders tells them apart.
  const GraphValue mixed = x_ + other.Input("x");
  builder_.Output("y", mixed);
  EXPECT_TRUE(Malformed(builder_.Build().status(), {"operand 1", "add", "another GraphBuilder"}));
  other.Output("y", mixed);
  EXPECT_TRUE(Malformed(other.Build().status(), {"output", "y", "another GraphBuilder"}));
}

TEST_F(GraphBuilding, AValueMayOutliveItsBuilder) {
  const GraphValue orphan = GraphBuilder().Input("x");
  builder_.Output("y", builder_.Apply("sin", {orphan * 2}));
  EXPECT_TRUE(Malformed(builder_.Build().status(), {"operand 0", "sin", "another GraphBuilder"}));
}

}  // namespace
}  // namespace tensord::testing
