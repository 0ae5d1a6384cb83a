// Arithmetic, comparisons, casts and activations.
#include <algorithm>

#include "server/onnx/formulas.h"
#include "server/onnx/operators.h"
#include "server/runtime/models/tracer.h"

namespace tensord::onnx {
namespace {

Arrays Same(const Node& n) { return DoAll(n.ours(), n.inputs()); }

// Of any number of inputs.
Arrays Folded(const Node& n) {
  Array result = n[0];
  for (size_t i = 1; i < n.inputs().size(); ++i) result = Do(n.ours(), {result, n[i]});
  return result;
}

Arrays Mean(const Node& n) {
  Array sum = Widen(n[0]);
  for (size_t i = 1; i < n.inputs().size(); ++i) sum = sum + n[i];
  return Cast(sum / n.inputs().size(), n[0].dtype());
}

// Integers round toward zero.
Arrays Div(const Node& n) {
  if (IsInexact(n[0].dtype())) return n[0] / n[1];
  return Do("floor_divide", {n[0] - Do("fmod", {n[0], n[1]}), n[1]});
}

Arrays Mod(const Node& n) { return DoAll(n.Flag("fmod") ? "fmod" : "remainder", n.inputs()); }

// In the dtype of the base.
Arrays Pow(const Node& n) {
  const Array x = n[0];
  const Array y = n[1];
  if (y.known() != nullptr && y.count() == 1 && y.rank() <= x.rank()) {
    if (ReadFloat(y) == 2) return x * x;
    if (ReadFloat(y) == 3) return Cast(Widen(x) * x * x, x.dtype());
  }
  if (IsInexact(x.dtype()) || IsInexact(y.dtype())) return Cast(Do("pow", {x, y}), x.dtype());
  const Array base = Cast(x, DType::kInt64);
  const Array exponent = Cast(y, DType::kInt64);
  const Array is_negative = Less(exponent, 0);
  const Array power = Do("pow", {base, Where(is_negative, exponent & 1, exponent)});
  return Cast(Where(is_negative & Do("not_equal", {Do("abs", base), 1}), 0, power), x.dtype());
}

Arrays BitShift(const Node& n) {
  return DoAll(n.Text("direction") == "LEFT" ? "bitwise_left_shift" : "bitwise_right_shift",
               n.inputs());
}

Arrays Clip(const Node& n) {
  Array x = n[0];
  if (n.Has("min") || n[1].given()) x = Maximum(x, n.Has("min") ? n.Float("min") : n[1]);
  if (n.Has("max") || n[2].given()) x = Minimum(x, n.Has("max") ? n.Float("max") : n[2]);
  return x;
}

Arrays IsInf(const Node& n) {
  return (Equal(n[0], kInfinity) & n.Flag("detect_positive", true)) |
         (Equal(n[0], -kInfinity) & n.Flag("detect_negative", true));
}

Arrays CastOp(const Node& n) { return Cast(n[0], OrFail(DTypeOfNumber(n.Int("to")))); }

Arrays CastLike(const Node& n) { return Cast(n[0], n[1].dtype()); }

Arrays BitCast(const Node& n) {
  const DType from = n[0].dtype();
  const DType to = OrFail(DTypeOfNumber(n.Int("to")));
  if (SizeOf(from) != SizeOf(to)) {
    Fail(Reason::kDType, "{} and {} differ in size", NameOf(from), NameOf(to));
  }
  if (from == to || (!IsInexact(from) && !IsInexact(to))) return Cast(n[0], to);
  // None of our ops shows a float's bits, but the host can.
  return n.tracer().Constant({{to, n[0].shape()}, n.tracer().Read(n[0]).buffer()});
}

Arrays Dropout(const Node& n) {
  if (n[2].given() && ReadInt(n[2]) != 0 && (!n[1].given() || ReadFloat(n[1]) != 0)) {
    Fail(Reason::kValue, "training_mode is not supported; export the model for inference");
  }
  return {n[0], n.Wants(1) ? n.Full(n[0].shape(), true, DType::kBool) : Array()};
}

Array Softplus(const Node& /*n*/, const Array& x) { return Do("logaddexp", {x, 0}); }
Array Softsign(const Node& /*n*/, const Array& x) { return x / (1 + Do("abs", x)); }
Array Mish(const Node& n, const Array& x) { return x * Do("tanh", Softplus(n, x)); }
Array HardSwish(const Node& /*n*/, const Array& x) { return x * Clamp(x * (1.0 / 6) + 0.5, 0, 1); }
Array PRelu(const Node& n, const Array& x) { return Where(Less(x, 0), x * n[1], x); }

Array Elu(const Node& n, const Array& x) {
  return Where(Less(x, 0), n.Float("alpha", 1) * Do("expm1", x), x);
}

Array Celu(const Node& n, const Array& x) {
  const double alpha = n.Float("alpha", 1);
  return Maximum(x, 0) + Minimum(alpha * Do("expm1", x / alpha), 0);
}

Array Selu(const Node& n, const Array& x) {
  return n.Float("gamma", 1.05070102) *
         Where(Less(0, x), x, n.Float("alpha", 1.67326319) * Do("expm1", x));
}

Array LeakyRelu(const Node& n, const Array& x) {
  return Where(Less(x, 0), n.Float("alpha", 0.01) * x, x);
}

Array ThresholdedRelu(const Node& n, const Array& x) {
  return Where(Less(n.Float("alpha", 1), x), x, 0);
}

Array HardSigmoid(const Node& n, const Array& x) {
  return Clamp(x * n.Float("alpha", 0.2) + n.Float("beta", 0.5), 0, 1);
}

Array Shrink(const Node& n, const Array& x) {
  const double bias = n.Float("bias", 0);
  const double limit = n.Float("lambd", 0.5);
  return Where(Less(x, -limit), x + bias, Where(Less(limit, x), x - bias, 0));
}

Array Gelu(const Node& n, const Array& x) {
  return Do("gelu", x, {{"approximate", n.Text("approximate", "none")}});
}

Array Swish(const Node& n, const Array& x) { return x * Do("sigmoid", x * n.Float("alpha", 1)); }
Array GeGlu(const Node& n, const Array& x) { return Gelu(n, x) * n[1]; }
Array SwiGlu(const Node& n, const Array& x) { return Swish(n, x) * n[1]; }

// The half types are computed in float32, and rounded once.
template <Array (*kFormula)(const Node&, const Array&)>
Arrays Activation(const Node& n) {
  return Cast(kFormula(n, Widen(n[0])), n[0].dtype());
}

}  // namespace

Operators ElementwiseOperators() {
  Operators operators = {
      {"BitCast", BitCast, "to=dtype"},
      {"BitShift", BitShift, "direction=LEFT|RIGHT"},
      // The last two are for float8 alone.
      {"Cast", CastOp, "to=dtype saturate round_mode", 6},
      {"CastLike", CastLike, "saturate round_mode"},
      {"Celu", Activation<Celu>, "alpha"},
      {"Clip", Clip, "min max"},
      {"Div", Div},
      {"Dropout", Dropout, "ratio seed", 7},
      {"Elu", Activation<Elu>, "alpha"},
      {"GeGLU", Activation<GeGlu>, "approximate=none|tanh"},
      {"Gelu", Activation<Gelu>, "approximate=none|tanh"},
      {"HardSigmoid", Activation<HardSigmoid>, "alpha beta"},
      {"HardSwish", Activation<HardSwish>},
      {"IsInf", IsInf, "detect_negative detect_positive"},
      {"LeakyRelu", Activation<LeakyRelu>, "alpha"},
      {.name = "Max", .trace = Folded, .ours = "maximum"},
      {"Mean", Mean},
      {.name = "Min", .trace = Folded, .ours = "minimum"},
      {"Mish", Activation<Mish>},
      {"Mod", Mod, "fmod"},
      {"PRelu", Activation<PRelu>, "", 7},
      {"Pow", Pow},
      {"Selu", Activation<Selu>, "alpha gamma", 6},
      {"Shrink", Activation<Shrink>, "bias lambd"},
      {"Softplus", Activation<Softplus>},
      {"Softsign", Activation<Softsign>},
      {.name = "Sum", .trace = Folded, .ours = "add"},
      {"SwiGLU", Activation<SwiGlu>, "alpha"},
      {"Swish", Activation<Swish>, "alpha"},
      {"ThresholdedRelu", Activation<ThresholdedRelu>, "alpha"},
  };
  constexpr std::pair<std::string_view, std::string_view> kSameOps[] = {
      // NOLINT(*-c-arrays)
      {"Abs", "abs"},
      {"Acos", "acos"},
      {"Acosh", "acosh"},
      {"Add", "add"},
      {"And", "logical_and"},
      {"Asin", "asin"},
      {"Asinh", "asinh"},
      {"Atan", "atan"},
      {"Atanh", "atanh"},
      {"BitwiseAnd", "bitwise_and"},
      {"BitwiseNot", "bitwise_invert"},
      {"BitwiseOr", "bitwise_or"},
      {"BitwiseXor", "bitwise_xor"},
      {"Ceil", "ceil"},
      {"Cos", "cos"},
      {"Cosh", "cosh"},
      {"Det", "det"},
      {"Equal", "equal"},
      {"Erf", "erf"},
      {"Exp", "exp"},
      {"Expm1", "expm1"},
      {"Floor", "floor"},
      {"Greater", "greater"},
      {"GreaterOrEqual", "greater_equal"},
      {"IsNaN", "isnan"},
      {"Less", "less"},
      {"LessOrEqual", "less_equal"},
      {"Log", "log"},
      {"Log1p", "log1p"},
      {"MatMul", "matmul"},
      {"Mul", "multiply"},
      {"Neg", "negative"},
      {"Not", "logical_not"},
      {"Or", "logical_or"},
      {"Reciprocal", "reciprocal"},
      {"Relu", "relu"},
      {"Round", "round"},
      {"Sigmoid", "sigmoid"},
      {"Sign", "sign"},
      {"Sin", "sin"},
      {"Sinh", "sinh"},
      {"Sqrt", "sqrt"},
      {"Sub", "subtract"},
      {"Tan", "tan"},
      {"Tanh", "tanh"},
      {"Where", "where"},
      {"Xor", "logical_xor"},
  };
  for (const auto& [name, ours] : kSameOps)
    operators.push_back({.name = name, .trace = Same, .ours = ours});
  return operators;
}

}  // namespace tensord::onnx
