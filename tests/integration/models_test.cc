// The C++ client runs stored graphs, alone and inside its own graphs.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "tensord/graph_builder.h"
#include "tensord/onnx/model.pb.h"
#include "tests/support/server.h"

namespace tensord::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// From the float32 inputs a and b to a - b, and if asked also to a * b.
std::string Difference(bool with_product) {
  onnx::ModelProto model;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(R"(
      ir_version: 8
      opset_import { version: 18 }
      graph {
        node { op_type: "Sub" input: ["a", "b"] output: "difference" }
        node { op_type: "Mul" input: ["a", "b"] output: "product" }
        input { name: "a" type { tensor_type { elem_type: 1 shape { dim {} } } } }
        input { name: "b" type { tensor_type { elem_type: 1 } } }
        output { name: "difference" type { tensor_type { elem_type: 1 } } }
        output { name: "product" type { tensor_type { elem_type: 1 } } }
      })",
                                                            &model));
  if (!with_product) model.mutable_graph()->mutable_output()->RemoveLast();
  return model.SerializeAsString();
}

std::string FillWithModels(const Scratch& folder) {
  folder.Write("both.onnx", Difference(true));
  folder.Write("broken.onnx", "no model");
  folder.Write("difference.onnx", Difference(false));
  return folder / "";
}

class Models : public ::testing::Test {
 protected:
  const Scratch folder_;
  const Server server_{{"--models", FillWithModels(folder_)}};
  const Client& client_ = server_.client();
  const Tensor x_ = Tensor::Of<float>({5, 7});
};

TEST_F(Models, AreListedAndDescribed) {
  const v1::ListModelsResponse list = Must(client_.ListModels());
  ASSERT_EQ(list.models_size(), 3);
  EXPECT_THAT(list.models(1).error(), HasSubstr("broken.onnx"));
  const v1::ModelInfo both = Must(client_.GetModel("both/1"));
  EXPECT_THAT(both.inputs(0).shape(), ElementsAre(-1));
  EXPECT_EQ(both.outputs(1).name(), "product");
}

TEST_F(Models, RunByNameOrFromAFile) {
  const auto inputs = Must(Bind(Must(client_.GetModel("both")), {{"b", 2}, {"a", x_}}));
  Pipeline pipeline = client_.OpenPipeline();
  for (const ModelSource& model : std::vector<ModelSource>{"both", OnnxFile{Difference(true)}}) {
    EXPECT_THAT(Must(client_.RunModel(model, inputs)).outputs.at(0).values<float>(),
                ElementsAre(3, 5));
    EXPECT_THAT(Must(pipeline.RunModel(model, inputs).get()).outputs.at(1).values<float>(),
                ElementsAre(10, 14));
    const auto plan = Must(client_.ExplainModel(model, {TensorType{DType::kFloat32, {9}}, 2}));
    EXPECT_THAT(plan.outputs(1).shape(), ElementsAre(9));
  }
}

TEST_F(Models, FuseWithTheGraphThatCallsThem) {
  GraphBuilder builder;
  const auto [difference, product] = builder.Call<2>("both", {builder.Input("x") + 1, 2});
  builder.Output("y", -builder.Call("difference", {product, difference}));
  const v1::Graph graph = Must(builder.Build());
  EXPECT_THAT(Must(client_.Run(graph, {x_})).outputs.at(0).values<float>(), ElementsAre(-8, -10));
  EXPECT_EQ(Must(client_.Explain(graph, {x_})).steps_size(), 1);
}

TEST_F(Models, FailWithAReason) {
  EXPECT_EQ(ReasonOf(client_.RunModel("absent", {x_}).status()), Reason::kModelNotFound);
  EXPECT_EQ(ReasonOf(client_.GetModel("").status()), Reason::kModelNotFound);
  EXPECT_EQ(ReasonOf(client_.GetModel("broken").status()), Reason::kModelNotReady);
  EXPECT_EQ(ReasonOf(Bind(Must(client_.GetModel("both")), {{"a", x_}}).status()),
            Reason::kMalformed);
}

}  // namespace
}  // namespace tensord::testing
