// Discrete Fourier transforms, and the helpers that go with them.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/core/errors.h"
#include "kernels/ops/expression.h"
#include "kernels/ops/families.h"

namespace tensord {
namespace {

using Signal = Fourier::Signal;

// Low enough that no size of a workspace overflows.
constexpr int64_t kLongestTransform = int64_t{1} << 48;

// The last `count` axes.
Ints LastAxes(int64_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

// A transform along one axis.
struct Step {
  int64_t axis;
  Signal signal;
  int64_t length;
};

// The steps that `n` and `axis`, or `s` and `axes`, ask for. Only the last has the given `signal`.
absl::StatusOr<std::vector<Step>> StepsOf(const OpCall& call, Signal signal, bool inverse) {
  const Value& x = call.operands[0];
  const auto* axis = call.Find<int64_t>("axis");
  const auto* n = call.Find<int64_t>("n");
  const Ints* listed = call.Find<Ints>("axes");
  const Ints* s = call.Find<Ints>("s");
  ASSIGN_OR_RETURN(
      const Ints axes,
      CheckAxes(axis != nullptr     ? Ints{*axis}
                : listed != nullptr ? *listed
                                    : LastAxes(s != nullptr ? std::ssize(*s) : x.rank()),
                x.rank()));
  if (s != nullptr && s->size() != axes.size()) {
    return Error(Reason::kValue, "s {} and axes {} differ in length", ToString(*s), ToString(axes));
  }
  if (axes.empty() && signal == Signal::kReal) {
    return Error(Reason::kValue, "needs at least one axis");
  }
  std::vector<Step> steps;
  for (size_t i = 0; i < axes.size(); ++i) {
    Step step{axes[i], i + 1 == axes.size() ? signal : Signal::kComplex, x.shape()[axes[i]]};
    if (step.signal == Signal::kReal && inverse) step.length = 2 * (step.length - 1);
    if (n != nullptr) step.length = *n;
    if (s != nullptr && (*s)[i] != -1) step.length = (*s)[i];
    if (step.length < 1 || step.length > kLongestTransform) {
      return Error(step.length < 1 ? Reason::kValue : Reason::kLimit,
                   "a transform has from 1 to 2^48 points, not {}, along axis {} of shape {}",
                   step.length, step.axis, ToString(x.shape()));
    }
    steps.push_back(step);
  }
  return steps;
}

// What `norm` multiplies the result by.
absl::StatusOr<double> ScaleOf(const OpCall& call, std::span<const Step> steps, bool backward) {
  double points = 1;
  for (const Step& step : steps) points *= static_cast<double>(step.length);
  const auto& norm = call.Get<std::string>("norm");
  if (norm == "ortho") return 1 / std::sqrt(points);
  if (norm == "backward" || norm == "forward")
    return backward == (norm == "backward") ? 1 / points : 1;
  return Error(Reason::kValue, R"(norm must be "backward", "ortho" or "forward", not {})",
               Quote(norm));
}

// Cut or padded with zeros to that extent.
Value Resized(const Value& x, int64_t axis, int64_t extent, DType dtype) {
  if (extent <= x.shape()[axis]) return Cast(Slice(x, axis, 0, extent), dtype);
  Shape padding = x.shape();
  padding[axis] = extent - padding[axis];
  return Concat(std::array{x, Filled(*x.emit, {dtype, padding}, 0)}, axis, dtype);
}

// Not scaled. `complex` is the dtype of the spectrum.
absl::StatusOr<Value> TransformAlong(const Value& x, const Step& step, bool inverse,
                                     DType complex) {
  const auto [axis, signal, length] = step;
  const bool real = signal == Signal::kReal;
  TensorType from{real ? PartOf(complex) : complex, x.shape()};
  TensorType to{complex, x.shape()};
  from.shape[axis] = length;
  to.shape[axis] = real ? length / 2 + 1 : length;
  RETURN_IF_ERROR(CheckShape(from.shape));
  if (inverse) std::swap(from, to);
  if (to.count() == 0) return Filled(*x.emit, to, 0);
  if (length == 1) return Cast(Resized(x, axis, 1, from.dtype), to.dtype);

  const int64_t last = x.rank() - 1;
  const int64_t inner = ElementCount({from.shape.begin() + axis + 1, from.shape.end()});
  if (real && inner > 1) {
    ASSIGN_OR_RETURN(const Value rows, TransformAlong(MoveAxis(x, axis, last),
                                                      {last, signal, length}, inverse, complex));
    return MoveAxis(rows, last, axis);
  }
  const int64_t extent = from.shape[axis];
  const Value lines = Reshape(RowMajor(Resized(x, axis, extent, from.dtype)),
                              {from.count() / extent / inner, extent, inner});
  return x.emit->Run(Fourier{signal, length, inverse}, to, {&lines, 1});
}

// With `kHermitian`, the signal and the spectrum change roles: it is the spectrum that is real.
template <Signal kSignal, bool kInverse, bool kHermitian = false>
Lowered Transform(const OpCall& call) {
  Value x = call.operands[0];
  const DType given = x.dtype;
  ASSIGN_OR_RETURN(std::vector<Step> steps, StepsOf(call, kSignal, kInverse));
  ASSIGN_OR_RETURN(const double scale, ScaleOf(call, steps, kInverse != kHermitian));
  const DType complex = IsInexact(given) ? Promote(given, DType::kComplex64) : DType::kComplex128;
  if (steps.empty()) return Cast(x, complex);
  if (!kInverse) std::ranges::reverse(steps);
  if (kHermitian && kInverse) x = Conjugate(x);
  for (const Step& step : steps) {
    ASSIGN_OR_RETURN(x, TransformAlong(x, step, kInverse, complex));
  }
  if (scale != 1) x = PartByPart(x, [&](const Value& part) { return part * scale; });
  if (kHermitian && !kInverse) x = Conjugate(x);
  // As in NumPy, a half type is kept unless it has been a complex result on the way.
  return IsHalf(given) && !IsComplex(x.dtype) && steps.size() == 1 ? Cast(x, given) : x;
}

template <Signal kSignal>
Lowered Frequencies(const OpCall& call) {
  const int64_t n = call.Get<int64_t>("n");
  const DType dtype = call.DTypeOr(DType::kFloat64);
  RETURN_IF_ERROR(call.CheckDType(dtype));
  if (n < 1) return Error(Reason::kValue, "n must be at least 1, not {}", n);
  RETURN_IF_ERROR(CheckShape({n}));
  Value cycles = Counting(call.emit, kSignal == Signal::kReal ? n / 2 + 1 : n);
  if (kSignal == Signal::kComplex) cycles = Where(Less(cycles, n - n / 2), cycles, cycles - n);
  return Cast(InDouble(cycles) * (1 / (static_cast<double>(n) * call.Get<double>("d"))), dtype);
}

template <int kDirection>
Lowered Shift(const OpCall& call) {
  const Value& x = call.operands[0];
  const Ints* listed = call.Find<Ints>("axes");
  const Ints axes = listed != nullptr ? *listed : LastAxes(x.rank());
  Ints shifts;
  for (const int64_t axis : axes) {
    ASSIGN_OR_RETURN(const int64_t index, CheckAxis(axis, x.rank()));
    shifts.push_back(kDirection * (x.shape()[index] / 2));
  }
  ASSIGN_OR_RETURN(const Op* roll, FindOp("roll"));
  return roll->lower({*roll, call.emit, call.operands, {{"shift", shifts}, {"axis", axes}}});
}

}  // namespace

std::vector<Op> FourierOps() {
  using enum Fourier::Signal;
  using Spec = AttributeSpec;
  const Spec norm = Spec::Defaulted("norm", std::string("backward"));
  const Spec axes = Spec::Optional("axes", AttributeType::kInts);
  const std::vector one = {Spec::Optional("n", AttributeType::kInt), Spec::Defaulted("axis", -1),
                           norm};
  const std::vector many = {Spec::Optional("s", AttributeType::kInts), axes, norm};
  const std::vector window = {Spec::Required("n", AttributeType::kInt), Spec::Defaulted("d", 1.0),
                              Spec::Optional("dtype", AttributeType::kDType)};
  return {
      {"fft",
       "The discrete Fourier transform along an axis, which is first cut or padded to n.",
       {"x"},
       one,
       Transform<kComplex, false>},
      {"ifft", "The inverse of fft.", {"x"}, one, Transform<kComplex, true>},
      {"fftn",
       "fft along several axes, with a length in s for each.",
       {"x"},
       many,
       Transform<kComplex, false>},
      {"ifftn", "The inverse of fftn.", {"x"}, many, Transform<kComplex, true>},
      {"rfft",
       "The first n / 2 + 1 terms of the fft of real numbers.",
       {"x"},
       one,
       Transform<kReal, false>,
       Domain::kReal},
      {"irfft",
       "The inverse of rfft. Its result has n real numbers.",
       {"x"},
       one,
       Transform<kReal, true>},
      {"rfftn",
       "rfft along the last of several axes, and then fft along the others.",
       {"x"},
       many,
       Transform<kReal, false>,
       Domain::kReal},
      {"irfftn", "The inverse of rfftn.", {"x"}, many, Transform<kReal, true>},
      {"hfft",
       "The real fft of a signal with Hermitian symmetry, of which x is the first half.",
       {"x"},
       one,
       Transform<kReal, true, true>},
      {"ihfft", "The inverse of hfft.", {"x"}, one, Transform<kReal, false, true>, Domain::kReal},
      {"fftfreq",
       "The frequency of each term of the fft of n samples that are d apart.",
       {},
       window,
       Frequencies<kComplex>,
       Domain::kFloat},
      {"rfftfreq",
       "The frequency of each term of the rfft of n samples that are d apart.",
       {},
       window,
       Frequencies<kReal>,
       Domain::kFloat},
      {"fftshift",
       "x rolled so that the term of frequency 0 is in the middle of each axis.",
       {"x"},
       {axes},
       Shift<1>},
      {"ifftshift", "The inverse of fftshift.", {"x"}, {axes}, Shift<-1>},
  };
}

}  // namespace tensord
