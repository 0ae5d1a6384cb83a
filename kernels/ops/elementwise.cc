// Ops that compute each element from the operands' elements at its place.
#include "kernels/core/errors.h"
#include "kernels/ops/op.h"

namespace tensord {
namespace {

// From the operands' common dtype to the one that the op computes in.
using DTypeRule = absl::StatusOr<DType> (*)(DType common);

absl::StatusOr<DType> Same(DType common) { return common; }

absl::StatusOr<DType> Numeric(DType common) {
  if (common != DType::kBool) return common;
  return Error(Reason::kDType, "expected a numeric operand, but all are bool; cast one first");
}

absl::StatusOr<DType> Inexact(DType common) { return PromoteToInexact(common); }

absl::StatusOr<DType> TrueDivision(DType common) {
  return IsInexact(common) ? common : DType::kFloat64;
}

DType CommonDType(const Value& a, const Value& b) {
  if (a.weak && !b.weak) return PromoteWithScalar(b.dtype, a.dtype);
  if (b.weak && !a.weak) return PromoteWithScalar(a.dtype, b.dtype);
  if (a.weak && a.dtype != b.dtype) {
    return PromoteWithScalar(std::min(a.dtype, b.dtype), std::max(a.dtype, b.dtype));
  }
  return Promote(a.dtype, b.dtype);
}

// Promotion and broadcasting become casts and views, so that a kernel sees one dtype and one shape.
template <Opcode kOpcode, DTypeRule kRule>
absl::StatusOr<Value> Lower(const OpCall& call) {
  const Value& first = call.operands.front();
  const Value& last = call.operands.back();
  ASSIGN_OR_RETURN(const DType dtype, kRule(CommonDType(first, last)));
  ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(first.shape(), last.shape()));
  std::vector<Value> operands;
  for (Value operand : call.operands) {
    if (operand.weak) {
      ASSIGN_OR_RETURN(operand, call.emit.Convert(operand, dtype));
    }
    operand.layout = operand.layout.BroadcastTo(shape);
    operands.push_back(operand.dtype == dtype ? operand : call.emit.Cast(operand, dtype));
  }
  return call.emit.Map(kOpcode, dtype, operands);
}

absl::StatusOr<Value> Cast(const OpCall& call) {
  return call.emit.Cast(call.operands[0], *call.Find<DType>("dtype"));
}

template <Opcode kOpcode, DTypeRule kRule>
Op Unary(std::string_view name, std::string_view summary) {
  return {name, summary, {"x"}, {}, Lower<kOpcode, kRule>, /*promotes=*/true};
}

template <Opcode kOpcode, DTypeRule kRule>
Op Binary(std::string_view name, std::string_view summary) {
  Op op = Unary<kOpcode, kRule>(name, summary);
  op.inputs = {"x1", "x2"};
  if (!kRule(DType::kBool).ok()) op.dtypes = op.dtypes.subspan(1);
  return op;
}

}  // namespace

std::vector<Op> ElementwiseOps() {
  return {
      Binary<Opcode::kAdd, Same>("add", "x1 + x2; for bools, or."),
      Binary<Opcode::kSubtract, Numeric>("subtract", "x1 - x2."),
      Binary<Opcode::kMultiply, Same>("multiply", "x1 * x2; for bools, and."),
      Binary<Opcode::kDivide, TrueDivision>("divide", "x1 / x2; integers give float64."),
      Unary<Opcode::kSin, Inexact>("sin", "The sine of x, in radians."),
      Unary<Opcode::kCos, Inexact>("cos", "The cosine of x, in radians."),
      Unary<Opcode::kExp, Inexact>("exp", "e to the power of x."),
      Unary<Opcode::kTanh, Inexact>("tanh", "The hyperbolic tangent of x."),
      {"cast", "x in another dtype.", {"x"}, {{"dtype", AttributeType::kDType, true}}, Cast},
  };
}

}  // namespace tensord
