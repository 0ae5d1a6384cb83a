// Runs one op and one graph on a tensord server, and checks the answers against <cmath>.
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "tensord/client.h"
#include "tensord/graph_builder.h"

namespace {

template <class T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << "error: " << result.status().message() << '\n';
  std::exit(1);
}

// Prints `y`, and returns whether it is `expected` of each element of `x`.
bool Show(const char* title, const tensord::Tensor& x, const tensord::Tensor& y,
          double (*expected)(double)) {
  bool right = y.shape() == x.shape();
  std::cout << title << " =";
  for (size_t i = 0; right && i < x.values<float>().size(); ++i) {
    std::cout << ' ' << y.values<float>()[i];
    right = std::abs(y.values<float>()[i] - expected(x.values<float>()[i])) < 1e-6;
  }
  std::cout << (right ? "  (right)\n" : "  (WRONG)\n");
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && argv[1][0] == '-') {
    std::cerr << "Usage: sample_client [HOST:PORT]\n";
    return 2;
  }
  const tensord::Client client(argc > 1 ? argv[1] : tensord::Client::DefaultAddress());
  const auto info = OrExit(client.GetServerInfo());
  for (const auto& device : info.devices()) {
    std::cout << device.name() << ": " << device.description() << '\n';
  }
  const auto x = tensord::Tensor::Of<float>({0, 0.5, 1, 2});
  std::cout << "x = 0 0.5 1 2, on " << info.default_device() << '\n';

  // Eager: one op a call.
  const tensord::Result sine = OrExit(client.Execute("sin", {x}));
  bool right = Show("sin(x)", x, sine.outputs[0], [](double v) { return std::sin(v); });

  // Graph: the server fuses the ops, and remembers the plan.
  tensord::GraphBuilder builder;
  const tensord::GraphValue angle = builder.Input("x");
  const tensord::GraphValue scale = builder.Input("scale");
  builder.Output("y", builder.Apply("tanh", {builder.Apply("sin", {angle}) * scale}));
  const tensord::v1::Graph graph = OrExit(builder.Build());
  const tensord::NamedOperands inputs = {{"x", x}, {"scale", 2.0}};
  const tensord::Result fused = OrExit(client.Run(graph, inputs));
  right &= Show("tanh(sin(x) * 2)", x, fused.outputs[0],
                [](double v) { return std::tanh(std::sin(v) * 2); });
  std::cout << graph.nodes_size() << " ops ran as "
            << OrExit(client.Explain(graph, inputs)).steps_size() << " kernel\n";
  return right ? 0 : 1;
}
