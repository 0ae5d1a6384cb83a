// Constants, ranges and random numbers.
#include <bit>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

Arrays ConstantOp(const Node& n) {
  if (n.Has("value_ints")) return n.Constant(n.Get<Ints>("value_ints"));
  if (n.Has("value_floats"))
    return Cast(n.Constant(n.Get<Floats>("value_floats")), DType::kFloat32);
  if (n.Has("value_int")) return n.Full({}, n.Int("value_int"), DType::kInt64);
  if (n.Has("value_float")) return n.Full({}, n.Float("value_float"), DType::kFloat32);
  return n.TensorAttribute("value");
}

Arrays ConstantOfShape(const Node& n) {
  const Array value = n.Has("value") ? n.TensorAttribute("value") : n.Full({}, 0, DType::kFloat32);
  return Expand(Reshape(value, {}), ReadInts(n[0]));
}

Arrays EyeLike(const Node& n) {
  RequireRank(n[0], 2, 2);
  return n.Make("eye", {{"n_rows", Extent(n[0], 0)},
                        {"n_cols", Extent(n[0], 1)},
                        {"k", n.Int("k", 0)},
                        {"dtype", n.DTypeOr("dtype", n[0].dtype())}});
}

Arrays Range(const Node& n) {
  return n.Make("arange", {{"start", ReadScalar(n[0])},
                           {"stop", ReadScalar(n[1])},
                           {"step", ReadScalar(n[2])},
                           {"dtype", n[0].dtype()}});
}

Arrays OneHot(const Node& n) {
  const int64_t depth = CheckedSize("depth", ReadInt(n[1]), 0);
  const int64_t rank = n[0].rank() + 1;
  const int64_t axis = AxisOf(n.Int("axis", -1), rank);
  Array index = Unsqueeze(Cast(n[0], DType::kInt64), axis);
  if (n.opset() >= 11) index = Where(Less(index, 0), index + depth, index);
  return Where(Equal(index, Along(n.Counting(depth), axis, rank)), At(n[2], 0, 1), At(n[2], 0, 0));
}

// With a seed, every call draws the same numbers, whoever has called before.
Scalar SeedOf(const Node& n) {
  return n.Has("seed") ? std::bit_cast<uint64_t>(n.Float("seed")) : n.tracer().RandomSeed();
}

// Of its input's type, or of that which its attributes give.
Arrays Random(const Node& n) {
  const DType dtype = n.DTypeOr("dtype", n[0].given() ? n[0].dtype() : DType::kFloat32);
  const Array x = n.Make(n.ours(), {{"shape", n[0].given() ? n[0].shape() : n.Get<Ints>("shape")},
                                    {"seed", SeedOf(n)},
                                    {"dtype", dtype}});
  if (n.ours() == "random_normal") return x * n.Float("scale", 1) + n.Float("mean", 0);
  return x * (n.Float("high", 1) - n.Float("low", 0)) + n.Float("low", 0);
}

Arrays Bernoulli(const Node& n) {
  const Array drawn = n.Make("random_uniform", {{"shape", n[0].shape()}, {"seed", SeedOf(n)}});
  return Cast(Less(drawn, n[0]), n.DTypeOr("dtype", n[0].dtype()));
}

Arrays Multinomial(const Node& n) {
  const Array drawn =
      Do("random_categorical", n[0], {{"shape", n.Count("sample_size", 1)}, {"seed", SeedOf(n)}});
  return Cast(drawn, n.DTypeOr("dtype", DType::kInt32));
}

}  // namespace

Operators CreationOperators() {
  return {
      {"Bernoulli", Bernoulli, "dtype=dtype seed"},
      {"Constant", ConstantOp, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", ConstantOfShape, "value"},
      {"EyeLike", EyeLike, "dtype=dtype k"},
      {"Multinomial", Multinomial, "dtype=dtype sample_size seed"},
      {"OneHot", OneHot, "axis"},
      {"RandomNormal", Random, "dtype=dtype mean scale seed shape", 1, "random_normal"},
      {"RandomNormalLike", Random, "dtype=dtype mean scale seed", 1, "random_normal"},
      {"RandomUniform", Random, "dtype=dtype high low seed shape", 1, "random_uniform"},
      {"RandomUniformLike", Random, "dtype=dtype high low seed", 1, "random_uniform"},
      {"Range", Range, "stash_type"},
  };
}

}  // namespace tensord::onnx
