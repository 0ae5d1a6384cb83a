// Runs an op, a graph, a linear solve and an FFT on a tensord server, and checks the answers.
#include <cmath>
#include <complex>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "tensord/client.h"
#include "tensord/graph_builder.h"

namespace {

template <class T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << "error: " << result.status().message() << '\n';
  std::exit(1);
}

// Prints `y`, and returns whether it has the expected elements.
template <class T>
bool Show(const char* title, const tensord::Tensor& y, const std::vector<T>& expected) {
  bool right = y.values<T>().size() == expected.size();
  std::cout << title << " =";
  for (size_t i = 0; right && i < expected.size(); ++i) {
    std::cout << ' ' << y.values<T>()[i];
    right = std::abs(y.values<T>()[i] - expected[i]) < 1e-6;
  }
  std::cout << (right ? "  (right)\n" : "  (WRONG)\n");
  return right;
}

std::vector<float> Each(const tensord::Tensor& x, float (*function)(float)) {
  std::vector<float> results;
  for (const float value : x.values<float>()) results.push_back(function(value));
  return results;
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
  bool right = Show("sin(x)", sine.outputs[0], Each(x, [](float v) { return std::sin(v); }));

  // Graph: the server fuses the ops, and remembers the plan.
  tensord::GraphBuilder builder;
  const tensord::GraphValue angle = builder.Input("x");
  const tensord::GraphValue scale = builder.Input("scale");
  builder.Output("y", builder.Apply("tanh", {builder.Apply("sin", {angle}) * scale}));
  const tensord::v1::Graph graph = OrExit(builder.Build());
  const tensord::NamedOperands inputs = {{"x", x}, {"scale", 2.0}};
  const tensord::Result fused = OrExit(client.Run(graph, inputs));
  right &= Show("tanh(sin(x) * 2)", fused.outputs[0],
                Each(x, [](float v) { return std::tanh(std::sin(v) * 2); }));
  std::cout << graph.nodes_size() << " ops ran as "
            << OrExit(client.Explain(graph, inputs)).steps_size() << " kernel\n";

  // 2a + b = 5 and a + 3b = 10
  const auto matrix = OrExit(tensord::Tensor::Of<double>({2, 1, 1, 3}).WithShape({2, 2}));
  const auto sums = tensord::Tensor::Of<double>({5, 10});
  const tensord::Result solved = OrExit(client.Execute("solve", {matrix, sums}));
  right &= Show<double>("solve([[2, 1], [1, 3]], [5, 10])", solved.outputs[0], {1, 3});

  const tensord::Result spectrum = OrExit(client.Execute("fft", {x}));
  right &=
      Show<std::complex<float>>("fft(x)", spectrum.outputs[0], {3.5, {-1, 1.5}, -1.5, {-1, -1.5}});
  return right ? 0 : 1;
}
