// Products and normalisations.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"

namespace tensord::onnx {
namespace {

Arrays Gemm(const Node& n) {
  const Array a = n.Flag("transA") && n[0].rank() > 1 ? Transposed(n[0]) : n[0];
  const auto scaled = [&](const Array& x, const char* factor) {
    return n.Float(factor, 1) == 1 ? x : x * n.Float(factor);
  };
  const Array b = n.Flag("transB") ? Transposed(n[1]) : n[1];
  const Array product = scaled(Do("matmul", {a, b}, {{"dtype", Widened(a.dtype())}}), "alpha");
  const bool adds = n[2].given() && n.Float("beta", 1) != 0;
  return Cast(adds ? product + scaled(Widen(n[2]), "beta") : product, a.dtype());
}

Arrays Einsum(const Node& n) {
  return DoAll("einsum", n.inputs(), {{"equation", n.Text("equation")}});
}

// Each group's rows are gathered and multiplied at once, so that no row needs a matrix of its own.
Arrays GroupedMatMul(const Node& n) {
  RequireRank(n[1], 3, 3);
  RequireRank(n[2], 2, 2);
  const Array weights = n.Flag("transB") ? Transposed(n[1]) : n[1];
  const Array groups = Flatten(n[2]);
  const Array order = Do("argsort", groups);
  const Array rows =
      Do("take", {n[0], Do("floor_divide", {order, Extent(n[2], 1)})}, {{"axis", 0}});
  const Ints counts = ReadInts(Do("bincount", {groups, {}, Extent(weights, 0)}));
  Arrays parts;
  int64_t start = 0;
  for (int64_t group = 0; group < std::ssize(counts); start += counts[group++]) {
    const Array part =
        Do("matmul", {Slice(rows, 0, start, start + counts[group]), At(weights, 0, group)},
           {{"dtype", Widened(rows.dtype())}});
    parts.push_back(Cast(n[3].given() ? part + At(n[3], 0, group) : part, rows.dtype()));
  }
  const Array products = Do("take", {Concat(parts, 0), Do("argsort", order)}, {{"axis", 0}});
  return Reshape(products, {Extent(n[2], 0), Extent(n[2], 1), Extent(weights, 2)});
}

double EpsilonOf(const Node& n) { return n.Float("epsilon", 1e-5); }

// A vector with an entry for each channel of the first input.
Array PerChannel(const Node& n, const Array& vector) {
  return Along(Widen(vector), 1, n[0].rank());
}

Arrays BatchNormalization(const Node& n) {
  Array mean = Widen(n[3]);
  Array variance = Widen(n[4]);
  Arrays results(1);
  if (n.Flag("training_mode")) {
    Ints axes = Between(2, n[0].rank());
    axes.push_back(0);
    const double momentum = n.Float("momentum", 0.9);
    for (const auto& [op, running] : {std::pair("mean", &mean), {"var", &variance}}) {
      const Array old = std::exchange(*running, Do(op, Widen(n[0]), {{"axis", axes}}));
      results.push_back(Cast(old * momentum + *running * (1 - momentum), n[3].dtype()));
    }
  }
  const Array factor = Widen(n[1]) / Do("sqrt", variance + EpsilonOf(n));
  const Array x = n[0].rank() == 1 ? Unsqueeze(n[0], 1) : n[0];
  const auto spread = [&](const Array& vector) { return Along(Widen(vector), 1, x.rank()); };
  results[0] = Reshape(Cast((Widen(x) - spread(mean)) * spread(factor) + spread(n[2]), x.dtype()),
                       n[0].shape());
  return results;
}

Arrays InstanceNormalization(const Node& n) {
  return Cast(Do("layer_norm", {n[0], PerChannel(n, n[1]), PerChannel(n, n[2])},
                 {{"axis", Between(2, n[0].rank())}, {"eps", EpsilonOf(n)}}),
              n[0].dtype());
}

// Before opset 21, the scale and the bias are by group.
Arrays GroupNormalization(const Node& n) {
  const int64_t groups = n.Count("num_groups");
  const Array x = Grouped(Merged(n[0], 2, n[0].rank()), 1, groups);
  const auto spread = [&](const Array& vector) { return Unsqueeze(Grouped(vector, 0, groups), 2); };
  const Array y =
      Do("layer_norm", {x, spread(n[1]), spread(n[2])}, {{"axis", {2, 3}}, {"eps", EpsilonOf(n)}});
  return Reshape(y, n[0].shape());
}

Arrays LayerNormalization(const Node& n) {
  const Ints axes = Between(AxisOf(n.Int("axis", -1), n[0].rank()), n[0].rank());
  Arrays results =
      Do(n.ours(), {n.inputs().begin(), n.inputs().end()}, {{"axis", axes}, {"eps", EpsilonOf(n)}});
  if (!n.Wants(1) && !n.Wants(2)) return results;
  const DType dtype = n.DTypeOr("stash_type", DType::kFloat32);
  const Attributes over{{"axis", axes}, {"keepdims", true}};
  results.push_back(Cast(Do("mean", Widen(n[0]), over), dtype));
  results.push_back(Cast(Do("rsqrt", Do("var", Widen(n[0]), over) + EpsilonOf(n)), dtype));
  return results;
}

Arrays RmsNormalization(const Node& n) { return Cast(LayerNormalization(n)[0], n[1].dtype()); }

Arrays MeanVarianceNormalization(const Node& n) {
  const Array x = Widen(n[0]);
  const Ints axes = n.Get<Ints>("axes", Ints{0, 2, 3});
  const Attributes over{{"axis", axes.empty() ? Between(0, x.rank()) : axes}, {"keepdims", true}};
  return Cast((x - Do("mean", x, over)) / (Do("std", x, over) + n.Float("epsilon", 1e-9)),
              n[0].dtype());
}

Arrays LpNormalization(const Node& n) {
  const Array norm = Do("vector_norm", Widen(n[0]),
                        {{"axis", n.Int("axis", -1)}, {"keepdims", true}, {"ord", n.Int("p", 2)}});
  return Cast(Where(Equal(norm, 0), 0, n[0] / norm), n[0].dtype());
}

// The channels are pooled as if they were an image's rows.
Arrays Lrn(const Node& n) {
  const int64_t size = n.Count("size");
  const Array x = Unsqueeze(Merged(Widen(n[0]), 2, n[0].rank()), 1);
  const Array mean =
      Do("avg_pool", x * x,
         {{"window", {size, 1}}, {"stride", 1}, {"padding", {(size - 1) / 2, size / 2, 0, 0}}});
  const Array y =
      x / Do("pow", {n.Float("bias", 1) + n.Float("alpha", 1e-4) * mean, n.Float("beta", 0.75)});
  return Reshape(Cast(y, n[0].dtype()), n[0].shape());
}

}  // namespace

Operators NetworkOperators() {
  return {
      {"BatchNormalization", BatchNormalization, "epsilon momentum training_mode", 9},
      {"Einsum", Einsum, "equation"},
      {"Gemm", Gemm, "alpha beta transA transB", 7},
      {"GroupNormalization", GroupNormalization, "epsilon num_groups stash_type"},
      {"GroupedMatMul", GroupedMatMul, "transB"},
      {"InstanceNormalization", InstanceNormalization, "epsilon"},
      {"LRN", Lrn, "alpha beta bias size"},
      {"LayerNormalization", LayerNormalization, "axis epsilon stash_type=dtype", 1, "layer_norm"},
      {"LpNormalization", LpNormalization, "axis p"},
      {"MeanVarianceNormalization", MeanVarianceNormalization, "axes epsilon"},
      {"RMSNormalization", RmsNormalization, "axis epsilon stash_type", 1, "rms_norm"},
  };
}

}  // namespace tensord::onnx
