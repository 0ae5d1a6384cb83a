// A graph with its inputs, which a test can run whole or one op at a time.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "tensord/client.h"

namespace tensord::testing {

class Program {
 public:
  struct Name {
    size_t index;
  };
  // A tensor or a scalar given here is a constant of the graph.
  using Use = std::variant<Name, Tensor, Scalar>;

  Name Input(Operand operand);
  Name Add(std::string op, std::vector<Use> operands, Attributes attributes = {});
  // With no call of this, the last value is the output.
  void Output(Name name) { outputs_.push_back(name); }

  const std::vector<Operand>& inputs() const { return inputs_; }
  v1::Graph ToGraph() const;

  std::vector<Tensor> RunAsGraph(const Client& client, const CallOptions& options) const;
  std::vector<Tensor> RunEagerly(const Client& client, const CallOptions& options) const;

 private:
  // A graph input if `op` is empty.
  struct Value {
    std::string op;
    std::vector<Use> operands;
    Attributes attributes;
  };

  std::vector<Name> Outputs() const;

  std::vector<Operand> inputs_;
  std::vector<Value> values_;
  std::vector<Name> outputs_;
};

// `length` uses of `op`, each on the last one's result.
Program Chain(const Tensor& x, const std::string& op, int length);

}  // namespace tensord::testing
