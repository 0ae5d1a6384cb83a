// Recurrent layers, whose steps are unrolled.
#include <algorithm>
#include <functional>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

using Function = std::function<Array(const Array&)>;

// Each takes as many of the listed alphas and betas as it has.
std::vector<Function> ActivationsOf(const Node& n, const Strings& names) {
  Floats alphas = n.Get<Floats>("activation_alpha", Floats());
  Floats betas = n.Get<Floats>("activation_beta", Floats());
  const auto next = [](Floats& list, double fallback) {
    if (list.empty()) return fallback;
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  const auto function_of = [&](const std::string& name) -> Function {
    if (name == "Relu") return [](const Array& x) { return Do("relu", x); };
    if (name == "Tanh") return [](const Array& x) { return Do("tanh", x); };
    if (name == "Sigmoid") return [](const Array& x) { return Do("sigmoid", x); };
    if (name == "Softplus") return [](const Array& x) { return Do("logaddexp", {x, 0}); };
    if (name == "Softsign") return [](const Array& x) { return x / (1 + Do("abs", x)); };
    const double a = next(alphas, name == "LeakyRelu" ? 0.01 : name == "HardSigmoid" ? 0.2 : 1);
    if (name == "LeakyRelu") return [a](const Array& x) { return Where(Less(x, 0), a * x, x); };
    if (name == "ThresholdedRelu") return [a](const Array& x) { return Where(Less(a, x), x, 0); };
    if (name == "Elu")
      return [a](const Array& x) { return Where(Less(x, 0), a * Do("expm1", x), x); };
    const double b = next(betas, name == "HardSigmoid" ? 0.5 : name == "Affine" ? 0 : 1);
    if (name == "Affine") return [a, b](const Array& x) { return a * x + b; };
    if (name == "ScaledTanh") return [a, b](const Array& x) { return a * Do("tanh", b * x); };
    return [a, b](const Array& x) { return Clamp(a * x + b, 0, 1); };
  };
  std::vector<Function> functions;
  for (const std::string& name : names) functions.push_back(function_of(name));
  return functions;
}

// One direction of a layer. A product has the gates side by side.
struct Cell {
  const Node& n;
  // [hidden, gates * hidden], and [gates * hidden].
  Array recurrence;
  Array bias;
  Array peepholes;
  std::span<const Function> activations;

  Array Gate(const Array& all, int64_t gate, int64_t count = 1) const {
    const int64_t size = Extent(recurrence, 0);
    return Slice(all, -1, gate * size, (gate + count) * size);
  }

  Array Activate(size_t which, const Array& x) const {
    return activations[which](n.Has("clip") ? Clamp(x, -n.Float("clip"), n.Float("clip")) : x);
  }
};

// Each gives the next state. `x` is the input's product with its weights and bias.
Arrays PlainStep(const Cell& cell, const Array& x, const Arrays& state) {
  return cell.Activate(0, x + MatMul(state[0], cell.recurrence) + cell.bias);
}

Arrays GruStep(const Cell& cell, const Array& x, const Arrays& state) {
  const Array& h = state[0];
  const auto product = [&](const Array& from, int64_t gate, int64_t count) {
    return MatMul(from, cell.Gate(cell.recurrence, gate, count)) +
           cell.Gate(cell.bias, gate, count);
  };
  const bool resets_last = cell.n.Flag("linear_before_reset");
  const Array all = product(h, 0, resets_last ? 3 : 2);
  const Array update = cell.Activate(0, cell.Gate(x, 0) + cell.Gate(all, 0));
  const Array reset = cell.Activate(0, cell.Gate(x, 1) + cell.Gate(all, 1));
  const Array candidate = cell.Activate(
      1, cell.Gate(x, 2) + (resets_last ? reset * cell.Gate(all, 2) : product(reset * h, 2, 1)));
  return (1 - update) * candidate + update * h;
}

Arrays LstmStep(const Cell& cell, const Array& x, const Arrays& state) {
  const Array all = x + MatMul(state[0], cell.recurrence) + cell.bias;
  const auto gate = [&](int64_t which, const Array& memory) {
    const Array sum = cell.Gate(all, which);
    return cell.Activate(
        0, cell.peepholes.given() ? sum + cell.Gate(cell.peepholes, which) * memory : sum);
  };
  const Array input = gate(0, state[1]);
  const Array forget = cell.n.Flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Array memory = forget * state[1] + input * cell.Activate(1, cell.Gate(all, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Layer {
  Arrays (*step)(const Cell&, const Array&, const Arrays&);
  Strings activations;
  size_t states;
};

Arrays Unrolled(const Node& n, const Layer& layer) {
  RequireRank(n[0], 3, 3);
  const bool is_batch_first = n.Flag("layout");
  const auto time_first = [&](const Array& x) {
    return Widen(is_batch_first ? MoveAxis(x, 0, 1) : x);
  };
  const Array x = time_first(n[0]);
  const auto [length, batch, hidden] = std::tuple(Extent(x, 0), Extent(x, 1), Extent(n[2], 2));
  const std::string direction = n.Text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  Strings names = layer.activations;
  names.insert(names.end(), layer.activations.begin(), layer.activations.end());
  names = n.Get<Strings>("activations", names);
  const size_t each = layer.activations.size();
  if (names.size() < directions * each) Fail(Reason::kMalformed, "it lists too few activations");
  names.resize(directions * each);
  const std::vector<Function> activations = ActivationsOf(n, names);

  // The sequence of outputs, and then each state, by direction.
  std::vector<Arrays> results(1 + layer.states);
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](size_t input) {
      return n[input].given() ? At(Widen(n[input]), 0, d) : Array();
    };
    const Array biases =
        n[3].given() ? Grouped(own(3), 0, 2) : n.Full({2, Extent(n[2], 1)}, 0, x.dtype());
    const Cell cell{n, Transposed(own(2)), At(biases, 0, 1), own(7),
                    std::span(activations).subspan(d * each)};
    const Array inputs = MatMul(x, Transposed(own(1))) + At(biases, 0, 0);
    Arrays state;
    for (size_t i = 0; i < layer.states; ++i) {
      state.push_back(n[5 + i].given() ? At(time_first(n[5 + i]), 0, d)
                                       : n.Full({batch, hidden}, 0, x.dtype()));
    }
    const bool is_reverse = d == 1 || direction == "reverse";
    Stacker outputs;
    for (int64_t turn = 0; turn < length; ++turn) {
      const int64_t time = is_reverse ? length - 1 - turn : turn;
      const Arrays next = layer.step(cell, At(inputs, 0, time), state);
      const Array is_running = n[4].given() ? Unsqueeze(Less(time, n[4]), 1) : Array();
      const auto or_else = [&](const Array& value, const Array& ended) {
        return is_running.given() ? Where(is_running, value, ended) : value;
      };
      for (size_t i = 0; i < layer.states; ++i) state[i] = or_else(next[i], state[i]);
      if (n.Wants(0)) outputs.Add(or_else(next[0], 0));
    }
    const Array sequence =
        outputs.empty() ? n.Full({0, batch, hidden}, 0, x.dtype()) : std::move(outputs).Finish();
    results[0].push_back(is_reverse ? Do("flip", sequence, {{"axis", 0}}) : sequence);
    for (size_t i = 0; i < layer.states; ++i) {
      // As in ONNX Runtime, an empty sequence ends in zeros.
      results[1 + i].push_back(n[4].given() ? Where(Unsqueeze(Less(0, n[4]), 1), state[i], 0)
                                            : state[i]);
    }
  }
  Arrays stacked;
  for (const Arrays& parts : results) {
    const Array result = Cast(Stack(parts, -3), n[0].dtype());
    stacked.push_back(is_batch_first ? MoveAxis(result, -2, 0) : result);
  }
  return stacked;
}

Arrays Rnn(const Node& n) { return Unrolled(n, {PlainStep, {"Tanh"}, 1}); }
Arrays Gru(const Node& n) { return Unrolled(n, {GruStep, {"Sigmoid", "Tanh"}, 1}); }
Arrays Lstm(const Node& n) { return Unrolled(n, {LstmStep, {"Sigmoid", "Tanh", "Tanh"}, 2}); }

}  // namespace

Operators RecurrentOperators() {
  static const std::string kCommon =
      "activation_alpha activation_beta activations=Relu|Tanh|Sigmoid|Affine|LeakyRelu|"
      "ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|Softplus clip "
      "direction=forward|reverse|bidirectional hidden_size layout";
  static const std::array kLists = {kCommon + " linear_before_reset", kCommon + " input_forget"};
  return {{"GRU", Gru, kLists[0], 7}, {"LSTM", Lstm, kLists[1], 7}, {"RNN", Rnn, kCommon, 7}};
}

}  // namespace tensord::onnx
