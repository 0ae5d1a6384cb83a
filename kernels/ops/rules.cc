// The rules for dtypes, shapes and axes that ops have in common.
#include <algorithm>
#include <array>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/op.h"

namespace tensord {

bool Contains(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::kNumeric:
      return dtype != DType::kBool;
    case Domain::kReal:
      return !IsComplex(dtype);
    case Domain::kIntegral:
      return !IsInexact(dtype);
    case Domain::kFloat:
      return KindOf(dtype) == Kind::kFloat;
    default:
      return true;
  }
}

absl::Status OpCall::CheckDType(DType dtype) const {
  constexpr std::array kNames = {"", "a numeric", "a real", "an integer or bool",
                                 "a real floating-point"};
  if (Contains(op.dtypes, dtype)) return absl::OkStatus();
  return Error(Reason::kDType, "expected {} dtype, not {}{}", kNames[static_cast<int>(op.dtypes)],
               NameOf(dtype),
               op.promotes && operands.size() > 1 ? ", which its operands promote to" : "");
}

// From the widest down, since promotion is not associative: with float16, int8 and uint8 stay
// float16, as in NumPy.
absl::StatusOr<DType> OpCall::CommonDType(std::span<const Value> values) const {
  unsigned strong = 0;  // A bit for each dtype.
  std::optional<DType> weak;
  for (const Value& value : values) {
    if (value.weak) weak = std::max(weak.value_or(value.dtype), value.dtype);
    if (value.given() && !value.weak) strong |= 1U << static_cast<unsigned>(value.dtype);
  }
  std::optional<DType> common;
  for (size_t index = kDTypeCount; index-- > 0;) {
    if ((strong >> index & 1U) == 0) continue;
    common = Promote(common.value_or(kAllDTypes[index]), kAllDTypes[index]);
  }
  const DType scalar = weak.value_or(DType::kBool);
  const DType dtype = common ? PromoteWithScalar(*common, scalar) : scalar;
  RETURN_IF_ERROR(CheckDType(dtype));
  return dtype;
}

DType OpCall::DTypeOr(DType fallback) const {
  const auto* dtype = Find<DType>("dtype");
  return dtype != nullptr ? *dtype : fallback;
}

absl::StatusOr<int64_t> CheckAxis(int64_t axis, int64_t rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  return Error(Reason::kIndex, "axis {} is out of range for a tensor of rank {}", axis, rank);
}

absl::StatusOr<Ints> CheckAxes(const Ints& axes, int64_t rank) {
  Ints checked;
  for (const int64_t axis : axes) {
    ASSIGN_OR_RETURN(const int64_t index, CheckAxis(axis, rank));
    if (std::ranges::count(checked, index) > 0) {
      return Error(Reason::kValue, "axis {} is repeated in {}", index, ToString(axes));
    }
    checked.push_back(index);
  }
  return checked;
}

absl::StatusOr<int64_t> OpCall::Axis(int64_t rank) const {
  if (const auto* axis = Find<int64_t>("axis")) return CheckAxis(*axis, rank);
  if (rank == 1) return 0;
  return Error(Reason::kValue, "needs the attribute \"axis\" for a tensor of rank {}", rank);
}

absl::StatusOr<Axes> OpCall::AxesOf(int64_t rank) const {
  const Ints* listed = Find<Ints>("axis");
  Axes axes(rank, listed == nullptr);
  if (listed == nullptr) return axes;
  ASSIGN_OR_RETURN(const Ints checked, CheckAxes(*listed, rank));
  for (const int64_t axis : checked) axes[axis] = true;
  return axes;
}

absl::Status CheckRankAtLeast(const Value& x, int64_t rank) {
  if (x.rank() >= rank) return absl::OkStatus();
  return Error(Reason::kShape, "expected a tensor of rank {} or more, not one of shape {}", rank,
               ToString(x.shape()));
}

absl::StatusOr<Value> InDType(const Value& value, DType dtype) {
  return value.weak ? value.emit->Convert(value, dtype) : Cast(value, dtype);
}

absl::StatusOr<Value> Strong(const Value& value) { return InDType(value, value.dtype); }

absl::StatusOr<Values> Comparable(const OpCall& call, std::span<const Value> operands) {
  ASSIGN_OR_RETURN(const DType dtype, call.CommonDType(operands));
  Values both(operands.begin(), operands.end());
  for (Value& x : both) {
    if (!x.weak) continue;
    const bool too_large = IsInteger(x.dtype) && IsInteger(dtype) && !x.IsHeldBy(dtype);
    ASSIGN_OR_RETURN(x, InDType(x, too_large ? x.dtype : dtype));
  }
  return both;
}

absl::Status CheckIntegers(std::string_view name, const Value& x) {
  if (IsInteger(x.dtype)) return absl::OkStatus();
  return Error(Reason::kDType, "{} must be integers, not {}", name, NameOf(x.dtype));
}

absl::StatusOr<Value> CheckIndices(const Value& indices, const Shape& shape, int64_t axis) {
  ASSIGN_OR_RETURN(const Value given, Strong(indices));
  RETURN_IF_ERROR(CheckIntegers("indices", given));
  const int64_t extent = shape[axis];
  const std::string range =
      fmt::format(" is out of range for axis {} of shape {}", axis, ToString(shape));
  if (extent == 0 && given.count() > 0) return Error(Reason::kIndex, "every index{}", range);
  ASSIGN_OR_RETURN(const bool settled,
                   RequireAll(given, {-extent, extent - 1, Reason::kIndex, "index ", range}));
  Value index = Cast(given, DType::kInt64);
  if (KindOf(given.dtype) == Kind::kSigned) index = Where(Less(index, 0), index + extent, index);
  return settled ? index : Clamp(index, 0, extent - 1);
}

absl::StatusOr<Shape> CommonShape(std::span<const Value> values) {
  Shape shape;
  for (const Value& value : values) {
    ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, value.shape()));
  }
  return shape;
}

absl::Status CheckBroadcast(const Shape& from, const Shape& to) {
  const absl::StatusOr<Shape> both = BroadcastShapes(from, to);
  if (both.ok() && *both == to) return absl::OkStatus();
  return Error(Reason::kShape, "cannot broadcast shape {} to {}", ToString(from), ToString(to));
}

absl::Status Requirement::Check(DType dtype, const std::byte* element) const {
  return Visit(dtype, [&]<class T>(T value) {
    if constexpr (Integer<T>) {
      std::memcpy(&value, element, sizeof value);
      if (std::cmp_less(value, least) || std::cmp_greater(value, most)) {
        return Error(reason, "{}{}{}", before, value, after);
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace tensord
