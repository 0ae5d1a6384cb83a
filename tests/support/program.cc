#include "tests/support/program.h"

#include <utility>

#include "proto/codec.h"
#include "tests/support/server.h"

namespace tensord::testing {
namespace {

std::string Text(Program::Name name) { return "v" + std::to_string(name.index); }

}  // namespace

Program::Name Program::Input(Operand operand) {
  inputs_.push_back(std::move(operand));
  return Add("", {});
}

Program::Name Program::Add(std::string op, std::vector<Use> operands, Attributes attributes) {
  values_.push_back({std::move(op), std::move(operands), std::move(attributes)});
  return {values_.size() - 1};
}

std::vector<Program::Name> Program::Outputs() const {
  return outputs_.empty() ? std::vector<Name>{{values_.size() - 1}} : outputs_;
}

v1::Graph Program::ToGraph() const {
  v1::Graph graph;
  for (size_t i = 0; i < values_.size(); ++i) {
    const Value& value = values_[i];
    if (value.op.empty()) {
      graph.add_inputs(Text({i}));
      continue;
    }
    v1::Node& node = *graph.add_nodes();
    node.set_op(value.op);
    node.add_outputs(Text({i}));
    *node.mutable_attributes() = Encode(value.attributes);
    for (const Use& use : value.operands) {
      v1::Operand& operand = *node.add_inputs();
      if (const auto* name = std::get_if<Name>(&use)) operand.set_name(Text(*name));
      if (const auto* scalar = std::get_if<Scalar>(&use)) {
        *operand.mutable_scalar() = Encode(*scalar);
      }
      if (const auto* tensor = std::get_if<Tensor>(&use)) {
        *operand.mutable_tensor() = Encode(tensor->type());
        operand.mutable_tensor()->set_data(tensor->bytes().data(), tensor->bytes().size());
      }
    }
  }
  for (const Name output : Outputs()) graph.add_outputs(Text(output));
  return graph;
}

std::vector<Tensor> Program::RunAsGraph(const Client& client, const CallOptions& options) const {
  return Must(client.Run(ToGraph(), inputs_, options)).outputs;
}

std::vector<Tensor> Program::RunEagerly(const Client& client, const CallOptions& options) const {
  std::vector<Operand> results;
  auto input = inputs_.begin();
  for (const Value& value : values_) {
    std::vector<Operand> operands;
    for (const Use& use : value.operands) {
      if (const auto* name = std::get_if<Name>(&use)) operands.push_back(results[name->index]);
      if (const auto* scalar = std::get_if<Scalar>(&use)) operands.emplace_back(*scalar);
      if (const auto* tensor = std::get_if<Tensor>(&use)) operands.emplace_back(*tensor);
    }
    results.push_back(
        value.op.empty()
            ? *input++
            : Must(client.Execute(value.op, operands, value.attributes, options)).outputs[0]);
  }
  std::vector<Tensor> outputs;
  for (const Name output : Outputs()) outputs.push_back(std::get<Tensor>(results[output.index]));
  return outputs;
}

Program Chain(const Tensor& x, const std::string& op, int length) {
  Program program;
  Program::Name last = program.Input(x);
  for (int i = 0; i < length; ++i) last = program.Add(op, {last});
  return program;
}

}  // namespace tensord::testing
