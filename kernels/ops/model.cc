// Ops that normalise a tensor over some of its axes. Over its last ones, the planner makes each a
// single kernel that works row by row.
#include <algorithm>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/statistics.h"

namespace tensord {
namespace {

using enum Opcode;

template <bool kLogarithm>
Lowered Softmax(const OpCall& call) {
  const DType dtype = PromoteToInexact(call.operands[0].dtype);
  ASSIGN_OR_RETURN(const Axes axes, call.AxesOf(call.operands[0].rank()));
  const Exponentials e(call.operands[0], axes, Widened(dtype));
  if (kLogarithm) return Cast(e.shifted - e.LogOfSum(), dtype);
  return Cast(e.powers * (1 / ReduceOver(kAdd, e.powers, axes)), dtype);
}

template <bool kCentred>
Lowered Normalize(const OpCall& call) {
  ASSIGN_OR_RETURN(const DType common, call.CommonDType(call.operands));
  const DType dtype = PromoteToInexact(common);
  Value x = call.operands[0];
  if (x.weak || !IsInteger(x.dtype) || dtype != DType::kFloat64) {
    ASSIGN_OR_RETURN(x, InDType(x, Widened(dtype)));
  }
  ASSIGN_OR_RETURN(const Axes axes, call.AxesOf(x.rank()));
  const double epsilon = call.Get<double>("eps");
  if (!(epsilon >= 0)) return Error(Reason::kValue, "eps must be 0 or more, not {}", epsilon);
  const auto [scale, deviations, sum] =
      SquaresOver(x, axes, kCentred ? Centring::kForEachDeviation : Centring::kNone, epsilon);
  // Scaled down, eps must still keep equal elements from giving 0 / 0.
  const Value scaled_epsilon = Maximum(epsilon * scale * scale, std::min(epsilon, 0x1p-1000));
  const Value variance = sum / CountOver(x.shape(), axes);
  x = Cast(deviations * (1 / Apply(kSqrt, variance + scaled_epsilon)), Widened(dtype));
  for (size_t i = 1; i < call.operands.size(); ++i) {
    if (!call.operands[i].given()) continue;
    ASSIGN_OR_RETURN(const Value operand, InDType(call.operands[i], x.dtype));
    RETURN_IF_ERROR(InContext(call.op.inputs[i].name, CheckBroadcast(operand.shape(), x.shape())));
    x = i == 1 ? x * operand : x + operand;
  }
  return Cast(x, dtype);
}

}  // namespace

std::vector<Op> ModelOps() {
  const auto axes = AttributeSpec::Defaulted("axis", Ints{-1});
  const auto epsilon = AttributeSpec::Defaulted("eps", 1e-5);
  return {
      {"softmax", "exp(x) / sum(exp(x)) over axes.", {"x"}, {axes}, Softmax<false>, Domain::kReal},
      {"log_softmax", "x - logsumexp(x) over axes.", {"x"}, {axes}, Softmax<true>, Domain::kReal},
      {.name = "layer_norm",
       .summary = "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over axes.",
       .inputs = {"x", "weight?", "bias?"},
       .attributes = {axes, epsilon},
       .lower = Normalize<true>,
       .dtypes = Domain::kReal,
       .promotes = true},
      {.name = "rms_norm",
       .summary = "x / sqrt(mean(x * x) + eps) * weight, over axes.",
       .inputs = {"x", "weight?"},
       .attributes = {axes, epsilon},
       .lower = Normalize<false>,
       .dtypes = Domain::kReal,
       .promotes = true},
  };
}

}  // namespace tensord
