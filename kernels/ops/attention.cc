// Scaled dot-product attention.
#include <cmath>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

Shape BatchOf(const Value& x) {
  return {x.shape().begin(), x.shape().end() - std::min<int64_t>(x.rank(), 2)};
}

Lowered Attention(const OpCall& call) {
  const std::span matrices = call.operands.first(3);
  const Value& mask = call.operands[3];
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(matrices));
  for (const Value& x : matrices) RETURN_IF_ERROR(CheckRankAtLeast(x, 2));
  const int64_t queries = matrices[0].shape().end()[-2];
  const int64_t depth = matrices[0].shape().back();
  const int64_t keys = matrices[1].shape().end()[-2];
  const int64_t width = matrices[2].shape().back();
  if (matrices[1].shape().back() != depth || matrices[2].shape().end()[-2] != keys) {
    return Error(Reason::kShape,
                 "query, key and value must have the shapes [..., queries, d], [..., keys, d] and "
                 "[..., keys, e], not {}, {} and {}",
                 ToString(matrices[0].shape()), ToString(matrices[1].shape()),
                 ToString(matrices[2].shape()));
  }
  Shape batch;
  for (const Value& x : call.operands) {
    const absl::StatusOr<Shape> both = BroadcastShapes(batch, BatchOf(x));
    RETURN_IF_ERROR(InContext("the batch axes", both.status()));
    batch = *both;
  }
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Shape scores = batched(queries, keys);
  const Shape shape = batched(queries, width);
  RETURN_IF_ERROR(CheckShape(scores));
  RETURN_IF_ERROR(CheckShape(shape));
  if (mask.given()) {
    if (mask.dtype != DType::kBool && KindOf(mask.dtype) != Kind::kFloat) {
      return Error(Reason::kDType, "the mask must be bool or a real float, not {}",
                   NameOf(mask.dtype));
    }
    RETURN_IF_ERROR(InContext("mask", CheckBroadcast(mask.shape(), scores)));
  }
  if (ElementCount(shape) == 0 || keys == 0) return Filled(call.emit, {dtype, shape}, 0);
  if (ElementCount(scores) > kMaxElements / (depth + width)) {
    return Error(Reason::kShape, "it takes more than 2^58 multiplications");
  }

  // With no depth, every product is 0.
  const int64_t some_depth = std::max<int64_t>(depth, 1);
  std::vector<Value> operands;
  for (const Value& x : matrices) {
    operands.push_back(
        x.count() > 0 ? BroadcastTo(Cast(x, dtype), batched(x.shape().end()[-2], x.shape().back()))
                      : Filled(call.emit, {dtype, batched(x.shape().end()[-2], 1)}, 0));
  }
  if (mask.given()) operands.push_back(BroadcastTo(mask, scores));
  const auto* scale = call.Find<double>("scale");
  const Attend attend{scale != nullptr ? *scale : 1 / std::sqrt(static_cast<double>(some_depth)),
                      call.Get<bool>("causal")};
  // Heads that have one query each and share their keys, as when decoding, become one head's
  // queries.
  const auto is_shared = [](const Value& x) { return x.rank() == 2 || x.shape().end()[-3] == 1; };
  if (queries == 1 && !attend.causal && !batch.empty() && is_shared(matrices[1]) &&
      is_shared(matrices[2])) {
    const int64_t heads = std::ssize(batch) - 1;
    for (size_t i = 0; i < operands.size(); ++i) {
      Value& x = operands[i];
      x = i == 1 || i == 2 ? Slice(x, heads, 0, 1) : MoveAxis(x, heads, heads + 1);
    }
  }
  return Cast(call.emit.Run(attend, {Widened(dtype), shape}, operands), dtype);
}

}  // namespace

std::vector<Op> AttentionOps() {
  return {
      {"attention",
       "softmax(scale * query @ key.mT + mask) @ value, where scale is 1 / sqrt(d) by default. A "
       "bool mask hides the keys where it is false.",
       {"query", "key", "value", "mask?"},
       {AttributeSpec::Optional("scale", AttributeType::kFloat),
        AttributeSpec::Defaulted("causal", false)},
       Attention,
       Domain::kFloat},
  };
}

}  // namespace tensord
