// Reductions, running totals and the search for extremes.
#include <algorithm>

#include "kernels/ops/windows.h"
#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Array Plain(const Node& n, const Array& x, const Attributes& over) { return Do(n.ours(), x, over); }
Array L1(const Node& /*n*/, const Array& x, const Attributes& over) {
  return Do("sum", Do("abs", x), over);
}
Array SumSquare(const Node& /*n*/, const Array& x, const Attributes& over) {
  return Do("sum", x * x, over);
}
Array LogSum(const Node& /*n*/, const Array& x, const Attributes& over) {
  return Do("log", Do("sum", x, over));
}

// Over no elements, ONNX gives the far end of the dtype.
Array Extreme(const Node& n, const Array& x, const Attributes& over) {
  if (x.count() > 0) return Do(n.ours(), x, over);
  const DType dtype = n[0].dtype();
  Array lowest = n.Full(Do("sum", x, over).shape(), Lowest(dtype), dtype);
  if (n.ours() == "max") return lowest;
  return IsInexact(dtype) ? -lowest : Do("bitwise_invert", lowest);
}

template <Array (*kFormula)(const Node&, const Array&, const Attributes&)>
Arrays Reduce(const Node& n) {
  Ints axes = n.IntsFrom(1, "axes").value_or(Ints());
  if (axes.empty() && !n.Flag("noop_with_empty_axes")) axes = Between(0, n[0].rank());
  return Cast(kFormula(n, Widen(n[0]), {{"axis", axes}, {"keepdims", n.Flag("keepdims", true)}}),
              n[0].dtype());
}

Arrays ArgExtreme(const Node& n) {
  const int64_t axis = n.Int("axis", 0);
  const Attributes along{{"axis", axis}, {"keepdims", n.Flag("keepdims", true)}};
  if (!n.Flag("select_last_index")) return Do(n.ours(), n[0], along);
  return Extent(n[0], axis) - 1 - Do(n.ours(), Do("flip", n[0], {{"axis", axis}}), along);
}

Arrays TopK(const Node& n) {
  return DoAll("top_k", n.inputs().first(std::min<size_t>(n.inputs().size(), 1)),
               {{"k", n.Has("k") ? n.Int("k") : ReadInt(n[1])},
                {"axis", n.Int("axis", -1)},
                {"largest", n.Flag("largest", true)}});
}

Arrays Cumulative(const Node& n) {
  const int64_t axis = ReadInt(n[1]);
  const auto in_order = [&](const Array& x) {
    return n.Flag("reverse") ? Do("flip", x, {{"axis", axis}}) : x;
  };
  const Array totals =
      Do(n.ours(), in_order(n[0]), {{"axis", axis}, {"include_initial", n.Flag("exclusive")}});
  return in_order(Cast(Slice(totals, axis, 0, Extent(n[0], axis)), n[0].dtype()));
}

// Each round doubles the stretch that an element has taken in.
Arrays LogCumSumExp(const Node& n) {
  const int64_t axis = n.Int("axis", 0);
  Array x = Widen(n[0]);
  for (int64_t reach = 1; reach < Extent(x, axis); reach *= 2) {
    const Array later =
        Do("logaddexp", {Slice(x, axis, reach, INT64_MAX), Slice(x, axis, 0, -reach)});
    x = Concat({Slice(x, axis, 0, reach), later}, axis);
  }
  return Cast(x, n[0].dtype());
}

// Before opset 13, all axes from the given one on count as one.
Arrays Softmax(const Node& n) {
  const bool is_flattened = n.opset() < 13;
  const int64_t axis = AxisOf(n.Int("axis", is_flattened ? 1 : -1), n[0].rank());
  const Array x = is_flattened ? Merged(n[0], axis, n[0].rank()) : n[0];
  if (n.ours() != "argmax") return Reshape(Do(n.ours(), x, {{"axis", axis}}), n[0].shape());
  const Array best = Do("argmax", x, {{"axis", axis}, {"keepdims", true}});
  const Array is_best = Equal(best, Along(n.Counting(Extent(x, axis)), axis, x.rank()));
  return Reshape(Cast(is_best, x.dtype()), n[0].shape());
}

Arrays NegativeLogLikelihood(const Node& n, const Array& log_probabilities) {
  const Array is_counted = n.Has("ignore_index") ? Do("not_equal", {n[1], n.Int("ignore_index")})
                                                 : n.Full(n[1].shape(), true, DType::kBool);
  const Array labels = Where(is_counted, n[1], 0);
  const Array chosen = At(
      Do("take_along_axis", {Widen(log_probabilities), Unsqueeze(labels, 1)}, {{"axis", 1}}), 1, 0);
  const Array weights = n[2].given() ? Where(is_counted, Do("take", {Widen(n[2]), labels}), 0)
                                     : Cast(is_counted, chosen.dtype());
  Array loss = Where(is_counted, -chosen * weights, 0);
  const std::string reduction = n.Text("reduction", "mean");
  if (reduction != "none") loss = Do("sum", loss);
  if (reduction == "mean") loss = loss / Do("sum", weights);
  return {Cast(loss, n[0].dtype()), Cast(log_probabilities, n[0].dtype())};
}

Arrays LikelihoodLoss(const Node& n) { return NegativeLogLikelihood(n, n[0]); }

Arrays CrossEntropyLoss(const Node& n) {
  return NegativeLogLikelihood(n, Do("log_softmax", Widen(n[0]), {{"axis", 1}}));
}

}  // namespace

Operators ReductionOperators() {
  constexpr std::string_view kOver = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view kLoss = "ignore_index reduction=none|sum|mean";
  return {
      {"ArgMax", ArgExtreme, "axis keepdims select_last_index", 1, "argmax"},
      {"ArgMin", ArgExtreme, "axis keepdims select_last_index", 1, "argmin"},
      {"CumProd", Cumulative, "exclusive reverse", 1, "cumulative_prod"},
      {"CumSum", Cumulative, "exclusive reverse", 1, "cumulative_sum"},
      {"Hardmax", Softmax, "axis", 1, "argmax"},
      {"LogCumSumExp", LogCumSumExp, "axis"},
      {"LogSoftmax", Softmax, "axis", 1, "log_softmax"},
      {"NegativeLogLikelihoodLoss", LikelihoodLoss, kLoss},
      {"ReduceL1", Reduce<L1>, kOver},
      {"ReduceL2", Reduce<Plain>, kOver, 1, "vector_norm"},
      {"ReduceLogSum", Reduce<LogSum>, kOver},
      {"ReduceLogSumExp", Reduce<Plain>, kOver, 1, "logsumexp"},
      {"ReduceMax", Reduce<Extreme>, kOver, 1, "max"},
      {"ReduceMean", Reduce<Plain>, kOver, 1, "mean"},
      {"ReduceMin", Reduce<Extreme>, kOver, 1, "min"},
      {"ReduceProd", Reduce<Plain>, kOver, 1, "prod"},
      {"ReduceSum", Reduce<Plain>, kOver, 1, "sum"},
      {"ReduceSumSquare", Reduce<SumSquare>, kOver},
      {"Softmax", Softmax, "axis", 1, "softmax"},
      {"SoftmaxCrossEntropyLoss", CrossEntropyLoss, kLoss},
      {"TopK", TopK, "axis k largest sorted"},
  };
}

}  // namespace tensord::onnx
