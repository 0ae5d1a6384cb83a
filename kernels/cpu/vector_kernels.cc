#include "kernels/cpu/vector_kernels.h"

#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/cpu/scalar_kernels.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/chains-inl.h"
#include "kernels/cpu/threefry-inl.h"
#include "kernels/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

// Has no scalar tail. For float32, which is worth the room, it is unrolled too.
template <class T, class Body>
HWY_INLINE void ForEachElement(size_t count, const Body& body) {
  if constexpr (kSame<T, float>) {
    for (size_t start = 0; start < count; start += kLaneMultiple) {
      TENSORD_INDEPENDENT_ITERATIONS
      for (size_t i = 0; i < kLaneMultiple; ++i) body(start + i);
    }
  } else {
    count = count / kLaneMultiple * kLaneMultiple;
    TENSORD_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < count; ++i) body(i);
  }
}

// The compiler vectorises the shared scalar definitions, so those exist only once. A unary `Fn`
// takes `b` and ignores it.
template <class Fn, class In>
HWY_FLATTEN void Loop(void* out, const void* a, const void* b, const void* /*c*/, size_t count) {
  auto* results = static_cast<Stored<decltype(Fn::Of(In(), In()))>*>(out);
  const auto* first = static_cast<const In*>(a);
  const auto* second = static_cast<const In*>(b);
  ForEachElement<In>(count, [=](size_t i) HWY_ATTR { results[i] = Fn::Of(first[i], second[i]); });
}

template <class Fn>
HWY_FLATTEN void LoopWithScalar(void* out, const void* a, const void* b, const void* /*c*/,
                                size_t count) {
  ForEachElement<float>(count, [=, scalar = *static_cast<const float*>(b)](size_t i) HWY_ATTR {
    static_cast<float*>(out)[i] = Fn::Of(static_cast<const float*>(a)[i], scalar);
  });
}

template <class T>
HWY_FLATTEN void WhereLoop(void* out, const void* a, const void* b, const void* c, size_t count) {
  ForEachElement<T>(count, [=](size_t i) HWY_ATTR {
    const T if_true = static_cast<const T*>(b)[i];
    const T if_false = static_cast<const T*>(c)[i];
    static_cast<T*>(out)[i] = static_cast<const uint8_t*>(a)[i] != 0 ? if_true : if_false;
  });
}

template <class To>
struct Casting {
  template <class From>
  static To Of(From x, From /*unused*/) {
    // No vector unit before AVX-512 does this, and the sign would be a branch that is often missed.
    if constexpr (kSame<To, uint64_t> && NativeFloat<From>) {
      const From positive = std::max(From{0}, x);
      if (positive < From(0x1p63)) return static_cast<int64_t>(positive);
    }
    return CastTo<To>(x);
  }
};

struct RoundingToOdd {
  template <class From>
  static float Of(From x, From /*unused*/) {
    return RoundToOdd(x);
  }
};

// On a bool's byte, which is 0 or 1, only Not and Add would differ from what they do on the bool.
struct FlippingBool {
  static uint8_t Of(uint8_t x, uint8_t /*unused*/) { return x ^ 1U; }
};

// No vector unit divides integers. A float with more digits than they have never rounds a quotient
// to a whole number that it is not.
template <class Fn>
struct DividingAsFloats {
  template <class T>
  static T Of(T a, T b) {
    using Float = Either<sizeof(T) == 4, double, float>;
    const bool negates = SignedInteger<T> && b == T(-1);  // Which may overflow.
    const T divisor = b == 0 || negates ? 1 : b;
    const auto whole =
        static_cast<T>(std::floor(static_cast<Float>(a) / static_cast<Float>(divisor)));
    if (kSame<Fn, math::Remainder>)
      return math::Subtract::Of(a, math::Multiply::Of(whole, divisor));
    return b == 0 ? 0 : negates ? math::Negative::Of(a) : whole;
  }
};

// Their squares are exact in double, and cannot overflow it.
struct SizeOfComplex64 {
  static float Of(Complex64 z, Complex64 /*unused*/) {
    const double re = z.re;
    const double im = z.im;
    const auto size = static_cast<float>(std::sqrt(re * re + im * im));
    const float unless_im_is_infinite = std::abs(z.re) == INFINITY ? INFINITY : size;
    return std::abs(z.im) == INFINITY ? INFINITY : unless_im_is_infinite;
  }
};

// Lanes that SLEEF does not cover go to the C library, so that no result depends on its neighbours.
template <class Fn, class T>
void SleefLoop(void* out, const void* a, const void* b, const void* /*c*/, size_t count) {
  const hn::ScalableTag<T> tag;
  const auto* first = static_cast<const T*>(a);
  const auto* second = static_cast<const T*>(b);
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto x = hn::LoadU(tag, first + i);
    const auto y = hn::LoadU(tag, second + i);
    const auto beyond = Sleef<Fn>::Beyond(tag, x, y);
    T* const results = static_cast<T*>(out) + i;
    if (HWY_LIKELY(hn::AllFalse(tag, beyond))) {
      hn::StoreU(Sleef<Fn>::Of(x, y), tag, results);
    } else if (hn::AllTrue(tag, beyond)) {
      ScalarLoop<Fn, T>(results, first + i, second + i, nullptr, hn::Lanes(tag));
    } else {
      std::array<T, hn::MaxLanes(tag)> mixed{};  // A copy, since `out` may be an operand.
      std::array<T, hn::MaxLanes(tag)> is_beyond{};
      // Those lanes might slow the others.
      const auto one = hn::Set(tag, 1);
      hn::StoreU(Sleef<Fn>::Of(hn::IfThenElse(beyond, one, x), hn::IfThenElse(beyond, one, y)), tag,
                 mixed.data());
      hn::StoreU(hn::IfThenElseZero(beyond, one), tag, is_beyond.data());
      for (size_t j = 0; j < mixed.size(); ++j) {
        if (is_beyond[j] != 0)
          ScalarLoop<Fn, T>(&mixed[j], first + i + j, second + i + j, nullptr, 1);
      }
      std::ranges::copy(mixed, results);
    }
  }
}

template <class Fn>
HWY_INLINE auto IsOrdinary(Floats x) {
  return hn::Abs(x) < hn::Set(hn::ScalableTag<float>(), Fast<Fn>::kLimit);
}

// Chooses lane by lane, so that no result depends on its neighbours.
template <class Fn>
HWY_NOINLINE void MixedLoop(float* out, const float* in, size_t count) {
  const hn::ScalableTag<float> tag;
  std::array<float, kLaneMultiple> general{};
  SleefLoop<Fn, float>(general.data(), in, in, nullptr, count);
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const Floats x = hn::LoadU(tag, in + i);
    hn::StoreU(
        hn::IfThenElse(IsOrdinary<Fn>(x), Fast<Fn>::Of(x), hn::LoadU(tag, general.data() + i)), tag,
        out + i);
  }
}

// Four vectors at a time, because one alone waits on each step of its polynomial.
template <class Fn, bool kShifted = false>
TENSORD_INTERLEAVE void FastLoop(void* out, const void* a, const void* b, const void* /*c*/,
                                 size_t count) {
  const hn::ScalableTag<float> tag;
  const size_t lanes = hn::Lanes(tag);
  const Floats shift = hn::Set(tag, kShifted ? *static_cast<const float*>(b) : 0);
  const auto load = [&](size_t at) HWY_ATTR {
    const Floats x = hn::LoadU(tag, static_cast<const float*>(a) + at);
    return kShifted ? x - shift : x;
  };
  for (size_t i = 0; i < count; i += 4 * lanes) {
    float* results = static_cast<float*>(out) + i;
    const Floats x0 = load(i);
    const Floats x1 = load(i + lanes);
    const Floats x2 = load(i + 2 * lanes);
    const Floats x3 = load(i + 3 * lanes);
    const auto ordinary = hn::And(hn::And(IsOrdinary<Fn>(x0), IsOrdinary<Fn>(x1)),
                                  hn::And(IsOrdinary<Fn>(x2), IsOrdinary<Fn>(x3)));
    if (Fast<Fn>::kLimit != kNoLimit && HWY_UNLIKELY(!hn::AllTrue(tag, ordinary))) {
      for (size_t j = 0; j < 4 * lanes; j += lanes) hn::StoreU(load(i + j), tag, results + j);
      MixedLoop<Fn>(results, results, 4 * lanes);
      continue;
    }
    hn::StoreU(Fast<Fn>::Of(x0), tag, results);
    hn::StoreU(Fast<Fn>::Of(x1), tag, results + lanes);
    hn::StoreU(Fast<Fn>::Of(x2), tag, results + 2 * lanes);
    hn::StoreU(Fast<Fn>::Of(x3), tag, results + 3 * lanes);
  }
}

// Lanes beyond the limits go to the scalar definition, each by itself.
template <class Fn>
TENSORD_INTERLEAVE void FastComplexLoop(void* out, const void* a, const void* /*b*/,
                                        const void* /*c*/, size_t count) {
  using Formula = FastComplex<Fn>;
  const hn::ScalableTag<float> tag;
  constexpr size_t kLanes = hn::MaxLanes(tag);
  for (size_t i = 0; i < count; i += kLanes) {
    std::array<Complex64, kLanes> in;  // A copy, since `out` may be `a`.
    std::copy_n(static_cast<const Complex64*>(a) + i, kLanes, in.begin());
    Complex64* const results = static_cast<Complex64*>(out) + i;
    Floats re;
    Floats im;
    hn::LoadInterleaved2(tag, reinterpret_cast<const float*>(static_cast<const Complex64*>(a) + i),
                         re, im);
    const auto parts = Formula::Of(re, im);
    hn::StoreInterleaved2(parts.re, parts.im, tag, reinterpret_cast<float*>(results));
    const auto ordinary = hn::And(hn::Abs(re) < hn::Set(tag, Formula::kRealLimit),
                                  hn::Abs(im) < hn::Set(tag, Formula::kImaginaryLimit));
    if (HWY_LIKELY(hn::AllTrue(tag, ordinary))) continue;
    for (size_t j = 0; j < kLanes; ++j) {
      if (std::abs(in[j].re) < Formula::kRealLimit && std::abs(in[j].im) < Formula::kImaginaryLimit)
        continue;
      ScalarLoop<Fn, Complex64>(results + j, &in[j], &in[j], nullptr, 1);
    }
  }
}

template <class Fn>
void WideComplexLoop(void* out, const void* a, const void* b, const void* /*c*/, size_t count) {
  const hn::ScalableTag<double> tag;
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    std::array<Doubles, 4> x;
    hn::LoadInterleaved2(tag, &static_cast<const Complex128*>(a)[i].re, x[0], x[1]);
    hn::LoadInterleaved2(tag, &static_cast<const Complex128*>(b)[i].re, x[2], x[3]);
    const auto parts = WideComplex<Fn>::Of(x[0], x[1], x[2], x[3]);
    double* const results = static_cast<double*>(out) + parts.size() * i;
    if (parts.size() == 1) {
      hn::StoreU(parts[0], tag, results);
    } else {
      hn::StoreInterleaved2(parts.front(), parts.back(), tag, results);
    }
  }
}

template <class Fn, class T, bool kLight>
constexpr VectorKernel MathKernel() {
  constexpr bool kComplexAsReal = Takes<Fn, Complex64>;
  if constexpr (!Takes<Fn, T> && !(kSame<T, Complex64> && Takes<Fn, Complex128>)) {
    return nullptr;
  } else if constexpr (kSame<T, float> && requires { Fast<Fn>::kLimit; }) {
    return FastLoop<Fn>;
  } else if constexpr (kSame<T, Complex64> && requires { FastComplex<Fn>::kRealLimit; }) {
    return FastComplexLoop<Fn>;
  } else if constexpr (kSame<T, Complex128> && requires { &WideComplex<Fn>::Of; }) {
    return WideComplexLoop<Fn>;
  } else if constexpr (kSame<T, Complex64> && kSame<Fn, math::Abs>) {
    return Loop<SizeOfComplex64, T>;
  } else if constexpr (OneOf<Fn, math::FloorDivide, math::Remainder> && sizeof(T) <= 4) {
    return Loop<DividingAsFloats<Fn>, T>;
  } else if constexpr (NativeFloat<T> && requires(Floats x) { Sleef<Fn>::Of(x, x); }) {
    return SleefLoop<Fn, T>;
  } else if constexpr (kSame<T, bool> && kSame<Fn, math::Not>) {
    return Loop<FlippingBool, uint8_t>;
  } else if constexpr (kSame<T, bool>) {
    return Loop<Applying<Either<kSame<Fn, math::Add>, math::Or, Fn>>, uint8_t>;
  } else if constexpr (kLight && (!ComplexFloat<T> || kComplexAsReal)) {
    return Loop<Applying<Fn>, T>;
  } else {
    return ScalarLoop<Fn, T>;
  }
}

template <class From, class To>
constexpr VectorKernel CastKernel() {
  constexpr bool kDirect =
      (!HalfFloat<From> && !HalfFloat<To>) || kSame<From, float> || kSame<To, float>;
  if constexpr (kDirect && !kSame<From, To>) return Loop<Casting<To>, Stored<From>>;
  return nullptr;
}

template <class From>
constexpr VectorKernel RoundToOddKernel() {
  if constexpr (!HalfFloat<From>) return Loop<RoundingToOdd, Stored<From>>;
  return nullptr;
}

template <class From, class... Ts>
constexpr VectorKernels::ByDType kCastsFrom = {CastKernel<From, Ts>()...};

template <class... Ts>
VectorKernels Tabulate(std::tuple<Ts...> /*types*/) {
  VectorKernels kernels{.instruction_set = hwy::TargetName(HWY_TARGET),
                        .cast = {kCastsFrom<Ts, Ts...>...},
                        .round_to_odd = {RoundToOddKernel<Ts>()...}};
  const auto row = [&](Opcode opcode) -> auto& {
    return kernels.math[static_cast<size_t>(opcode)];
  };
  row(Opcode::kWhere) = {WhereLoop<Either<sizeof(Ts) == 16, Complex<uint64_t>, BitsOf<Ts>>>...};
#define TENSORD_LIGHT(name)                                      \
  row(Opcode::k##name) = {MathKernel<math::name, Ts, true>()..., \
                          MathKernel<math::name, WideRecord, true>()};
#define TENSORD_HEAVY(name) row(Opcode::k##name) = {MathKernel<math::name, Ts, false>()...};
  TENSORD_LIGHT_OPCODES(TENSORD_LIGHT)
  TENSORD_HEAVY_OPCODES(TENSORD_HEAVY)
#undef TENSORD_LIGHT
#undef TENSORD_HEAVY
#define TENSORD_WITH_SCALAR(name) \
  kernels.with_scalar[static_cast<size_t>(Opcode::k##name)] = LoopWithScalar<math::name>;
  TENSORD_WITH_SCALAR(Add)
  TENSORD_WITH_SCALAR(Subtract)
  TENSORD_WITH_SCALAR(Multiply)
  TENSORD_WITH_SCALAR(Divide)
#undef TENSORD_WITH_SCALAR
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  kernels.shifted_exp = FastLoop<math::Exp, true>;
  chains::AddTo(kernels);
  row(Opcode::kRandomBits)[static_cast<size_t>(DType::kUint64)] = threefry::Loop;
#endif
  return kernels;
}

}  // namespace

VectorKernels AllKernels() { return Tabulate(ElementTypes()); }

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllKernels);

std::vector<std::string> InstructionSets() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
  }
  return names;
}

absl::StatusOr<VectorKernels> KernelsFor(std::string_view name) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name.empty() || absl::EqualsIgnoreCase(hwy::TargetName(target), std::string(name))) {
      hwy::ChosenTarget chosen;
      chosen.Update(target);
      const size_t index = HWY_TARGETS == target ? 0 : chosen.GetIndex();
      VectorKernels kernels = HWY_DISPATCH_TABLE(AllKernels)[index]();
      kernels.index = index;
      kernels.loops = LoopsAt(index);
      kernels.wide = WideLoopsAt(index);
      kernels.dots = DotsAt(index);
      kernels.gemms = GemmsAt(index);
      return kernels;
    }
  }
  return Error(Reason::kValue, "this processor has no instruction set {}; it has: {}", Quote(name),
               fmt::join(InstructionSets(), ", "));
}

}  // namespace tensord::cpu
#endif
