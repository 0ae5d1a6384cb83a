// Ops that make a tensor from attributes, or from another's type.
#include <array>
#include <cmath>
#include <optional>

#include <absl/numeric/int128.h>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"
#include "kernels/ops/matrices.h"

namespace tensord {
namespace {

using enum DType;

template <class T>
T As(const Scalar& scalar) {
  return std::visit([](auto number) { return CastTo<T>(number); }, scalar.number());
}

using absl::int128;

// Nothing unless it is a whole number within 64 bits of 0.
std::optional<int128> AsWhole(const Scalar& real) {
  if (real.default_dtype() == kUint64) return As<uint64_t>(real);
  if (!IsInexact(real.default_dtype())) return As<int64_t>(real);
  const auto number = As<double>(real);
  if (number != std::trunc(number) || std::abs(number) > 0x1p64) return std::nullopt;
  return int128(number);
}

// Its low 64 bits. Wrapping arithmetic on those is right wherever the dtype holds the result.
int64_t Wrapped(int128 n) { return static_cast<int64_t>(absl::Int128Low64(n)); }

int128 DivideRoundingDown(int128 a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

absl::Status CheckFits(int128 n, DType dtype) {
  const Scalar number = n < INT64_MIN || n > UINT64_MAX ? Scalar(static_cast<double>(n))
                        : n < 0                         ? Scalar(Wrapped(n))
                                                        : Scalar(absl::Int128Low64(n));
  if (n >= INT64_MIN) return number.ToTensor(dtype).status();
  return Error(Reason::kValue, "{} does not fit in {}", ToString(number), NameOf(dtype));
}

// For elements that run from `first` to `last`, and have been made whole.
absl::Status CheckEndsFit(double first, double last, DType dtype) {
  if (!IsInteger(dtype)) return absl::OkStatus();
  RETURN_IF_ERROR(Scalar(first).ToTensor(dtype).status());
  return Scalar(last).ToTensor(dtype).status();
}

// From the attributes, where they do not give it from the operand, and else `fallback`.
absl::StatusOr<TensorType> TypeOf(const OpCall& call, DType fallback) {
  if (!call.operands.empty()) {
    return TensorType{call.DTypeOr(call.operands[0].dtype), call.operands[0].shape()};
  }
  TensorType type{call.DTypeOr(fallback), call.Get<Ints>("shape")};
  RETURN_IF_ERROR(CheckShape(type.shape));
  RETURN_IF_ERROR(call.CheckDType(type.dtype));
  return type;
}

Lowered Full(const OpCall& call) {
  const auto& value = call.Get<Scalar>("fill_value");
  ASSIGN_OR_RETURN(const TensorType type, TypeOf(call, value.default_dtype()));
  RETURN_IF_ERROR(value.ToTensor(type.dtype).status());
  return Filled(call.emit, type, value);
}

template <int kValue>
Lowered FullOf(const OpCall& call) {
  ASSIGN_OR_RETURN(const TensorType type, TypeOf(call, kFloat64));
  return Filled(call.emit, type, kValue);
}

absl::Status TooLong() { return Error(Reason::kShape, "the range has more than 2^58 elements"); }

Lowered IntegerRange(Emitter& emit, int128 start, int128 stop, int128 step, DType dtype) {
  const int128 count = std::max<int128>((stop - start + step - (step > 0 ? 1 : -1)) / step, 0);
  if (count > kMaxElements) return TooLong();
  for (const int128 end : {start, start + (count - 1) * step}) {
    if (count > 0) RETURN_IF_ERROR(CheckFits(end, dtype));
  }
  const Value index = Counting(emit, Wrapped(count));
  const Value wrapped = index * Wrapped(step) + Wrapped(start);
  if (IsInteger(dtype) || std::max(start, stop) <= INT64_MAX) return Cast(wrapped, dtype);
  const Value from_unsigned = Cast(Cast(wrapped, kUint64), dtype);
  if (std::min(start, stop) >= 0) return from_unsigned;
  // The bits of an element do not show which side of 0 it is on, but its index does.
  const int128 last_before = step > 0 ? (-1 - start) / step : start / -step;
  const Value is_before = LessEqual(index, Wrapped(std::min(last_before, count)));
  return Where(Equal(is_before, step > 0), Cast(wrapped, dtype), from_unsigned);
}

Lowered Arange(const OpCall& call) {
  const auto* first = call.Find<Scalar>("start");
  const auto* second = call.Find<Scalar>("stop");
  if (first == nullptr && second == nullptr) {
    return Error(Reason::kMalformed, R"(needs the attribute "start" or "stop")");
  }
  const Scalar start = first != nullptr && second != nullptr ? *first : Scalar(0);
  const Scalar& stop = second != nullptr ? *second : *first;
  const auto& step = call.Get<Scalar>("step");
  const DType given = std::max({start.default_dtype(), stop.default_dtype(), step.default_dtype()});
  const DType dtype = call.DTypeOr(IsInexact(given) ? kFloat64 : std::max(given, kInt64));
  RETURN_IF_ERROR(call.CheckDType(dtype));
  const double count = std::ceil((As<double>(stop) - As<double>(start)) / As<double>(step));
  if (IsComplex(given) || As<double>(step) == 0 || !std::isfinite(As<double>(step)) ||
      std::isnan(count)) {
    return Error(Reason::kValue, "cannot count from {} to {} in steps of {}", ToString(start),
                 ToString(stop), ToString(step));
  }
  const auto [from, to, by] = std::array{AsWhole(start), AsWhole(stop), AsWhole(step)};
  if (from && to && by && (IsInteger(dtype) || !IsInexact(given))) {
    return IntegerRange(call.emit, *from, *to, *by, dtype);
  }
  if (count > static_cast<double>(kMaxElements)) return TooLong();
  if (count > 0) {
    const double last = (count - 1) * As<double>(step) + As<double>(start);
    RETURN_IF_ERROR(CheckEndsFit(std::trunc(As<double>(start)), std::trunc(last), dtype));
  }
  const Value index = Counting(call.emit, static_cast<int64_t>(std::max(count, 0.0)));
  return Cast(Cast(index, kFloat64) * step + start, dtype);
}

// floor(from + index * (to - from) / steps), exactly.
Lowered IntegerLinspace(const Value& index, int128 from, int128 to, int64_t steps, DType dtype) {
  for (const int128 end :
       {from, from + DivideRoundingDown((to - from) * (index.count() - 1), steps)}) {
    if (index.count() > 0) RETURN_IF_ERROR(CheckFits(end, dtype));
  }
  const int128 step = DivideRoundingDown(to - from, steps);
  const int64_t rest = Wrapped(to - from - step * steps);
  // index * rest may wrap, but what an estimate of its quotient leaves of it is small.
  const double ratio = static_cast<double>(rest) / static_cast<double>(steps);
  const Value estimate = Cast(Cast(index, kFloat64) * ratio, kInt64);
  const Value correction = Apply(Opcode::kFloorDivide, index * rest - estimate * steps, steps);
  return Cast(index * Wrapped(step) + Wrapped(from) + estimate + correction, dtype);
}

Lowered Linspace(const OpCall& call) {
  const auto& start = call.Get<Scalar>("start");
  const auto& stop = call.Get<Scalar>("stop");
  const int64_t count = call.Get<int64_t>("num");
  RETURN_IF_ERROR(InContext("num", CheckShape({count})));
  const bool complex = IsComplex(std::max(start.default_dtype(), stop.default_dtype()));
  const DType dtype = call.DTypeOr(complex ? kComplex128 : kFloat64);
  RETURN_IF_ERROR(call.CheckDType(dtype));
  if (complex && !IsComplex(dtype)) {
    return Error(Reason::kDType, "complex ends need a complex dtype, not {}", NameOf(dtype));
  }
  const int64_t steps = std::max<int64_t>(count - (call.Get<bool>("endpoint") ? 1 : 0), 1);
  const Value index = Counting(call.emit, count);
  if (IsInteger(dtype)) {
    const auto first = As<double>(start);
    const auto end = As<double>(stop);
    // Beside an integer that float64 would round, the other end's fraction is the smaller loss.
    const bool is_huge = std::max(std::abs(first), std::abs(end)) >= 0x1p53;
    const auto whole = [&](const Scalar& x) {
      return AsWhole(is_huge && IsInexact(x.default_dtype()) ? std::floor(As<double>(x)) : x);
    };
    if (const auto from = whole(start), to = whole(stop); from && to) {
      return IntegerLinspace(index, *from, *to, steps, dtype);
    }
    const double step = (end - first) / static_cast<double>(steps);
    const double last = count > steps ? end : static_cast<double>(count - 1) * step + first;
    if (count > 0) RETURN_IF_ERROR(CheckEndsFit(std::floor(first), std::floor(last), dtype));
  }
  const auto between = [&](double from, double to) {
    const double scale = std::isinf(to - from) ? 2 : 1;  // The distance alone may overflow.
    const double step = (to / scale - from / scale) / static_cast<double>(steps);
    return Where(Equal(index, steps), to, (Cast(index, kFloat64) * step + from / scale) * scale);
  };
  const auto from = As<Complex128>(start);
  const auto to = As<Complex128>(stop);
  const Value real = between(from.re, to.re);
  if (complex) return Cast(Apply(Opcode::kMakeComplex, real, between(from.im, to.im)), dtype);
  return Cast(IsInexact(dtype) ? real : Apply(Opcode::kFloor, real), dtype);
}

Lowered Eye(const OpCall& call) {
  const int64_t rows = call.Get<int64_t>("n_rows");
  const auto* columns = call.Find<int64_t>("n_cols");
  const Shape shape = {rows, columns != nullptr ? *columns : rows};
  RETURN_IF_ERROR(CheckShape(shape));
  return Cast(Equal(Diagonals(call.emit, shape), call.Get<int64_t>("k")), call.DTypeOr(kFloat64));
}

template <bool kLower>
Lowered Triangle(const OpCall& call) {
  const Value& x = call.operands[0];
  RETURN_IF_ERROR(CheckRankAtLeast(x, 2));
  const Value diagonal = Diagonals(call.emit, x.shape());
  const int64_t k = call.Get<int64_t>("k");
  return Where(kLower ? LessEqual(diagonal, k) : LessEqual(k, diagonal), x, 0);
}

Lowered Meshgrid(const OpCall& call) {
  const auto& indexing = call.Get<std::string>("indexing");
  if (indexing != "xy" && indexing != "ij") {
    return Error(Reason::kValue, R"(indexing must be "xy" or "ij", not {})", Quote(indexing));
  }
  const size_t rank = call.operands.size();
  const auto axis_of = [&](size_t i) { return indexing == "xy" && rank > 1 && i < 2 ? 1 - i : i; };
  Shape shape(rank);
  for (size_t i = 0; i < rank; ++i) shape[axis_of(i)] = call.operands[i].count();
  RETURN_IF_ERROR(CheckShape(shape));
  Values grids;
  for (size_t i = 0; i < rank; ++i) {
    Shape line(rank, 1);
    line[axis_of(i)] = call.operands[i].count();
    grids.push_back(BroadcastTo(Reshape(call.operands[i], line), shape));
  }
  return grids;
}

}  // namespace

std::vector<Op> CreationOps() {
  using Spec = AttributeSpec;
  using Type = AttributeType;
  const Spec dtype = Spec::Optional("dtype", Type::kDType);
  const Spec shape = Spec::Required("shape", Type::kInts);
  const Spec fill = Spec::Required("fill_value", Type::kScalar);
  const Spec k = Spec::Defaulted("k", 0);
  return {
      {"arange",
       "start, start + step, ...: ceil((stop - start) / step) numbers, of which rounding may bring "
       "the last to stop. With only one of the two, from 0 up to that.",
       {},
       {Spec::Optional("start", Type::kScalar), Spec::Optional("stop", Type::kScalar),
        Spec::Defaulted("step", Scalar(1)), dtype},
       Arange,
       Domain::kNumeric},
      {"linspace",
       "num evenly spaced numbers from start to stop.",
       {},
       {Spec::Required("start", Type::kScalar), Spec::Required("stop", Type::kScalar),
        Spec::Required("num", Type::kInt), dtype, Spec::Defaulted("endpoint", true)},
       Linspace,
       Domain::kNumeric},
      {"eye",
       "A matrix of zeros with ones on the diagonal k.",
       {},
       {Spec::Required("n_rows", Type::kInt), Spec::Optional("n_cols", Type::kInt), k, dtype},
       Eye},
      {"full", "fill_value at every place.", {}, {shape, fill, dtype}, Full},
      {"zeros", "0 at every place.", {}, {shape, dtype}, FullOf<0>},
      {"ones", "1 at every place.", {}, {shape, dtype}, FullOf<1>},
      {"empty",
       "The same as zeros: memory that others have used is never shown.",
       {},
       {shape, dtype},
       FullOf<0>},
      {"empty_like", "The same as zeros_like.", {"x"}, {dtype}, FullOf<0>},
      {"full_like", "fill_value at every place of x.", {"x"}, {fill, dtype}, Full},
      {"zeros_like", "0 at every place of x.", {"x"}, {dtype}, FullOf<0>},
      {"ones_like", "1 at every place of x.", {"x"}, {dtype}, FullOf<1>},
      {"tril", "Each matrix of x with zeros above the diagonal k.", {"x"}, {k}, Triangle<true>},
      {"triu", "Each matrix of x with zeros below the diagonal k.", {"x"}, {k}, Triangle<false>},
      {"meshgrid",
       R"(Each vector spread over the grid that all span. "xy" exchanges the first two axes; "ij" does not.)",
       {"arrays..."},
       {Spec::Defaulted("indexing", "xy")},
       Meshgrid,
       Domain::kAny,
       {"grids..."}},
  };
}

}  // namespace tensord
