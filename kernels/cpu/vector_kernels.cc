#include "kernels/cpu/vector_kernels.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include "kernels/core/errors.h"

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/vector_math-inl.h"

#undef TENSORD_INDEPENDENT_ITERATIONS
#ifdef __clang__
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define TENSORD_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises the shared scalar definitions, so those exist only once. A unary `Fn`
// takes `b` and ignores it.
template <class Fn, class Out, class In>
HWY_FLATTEN void Loop(void* out, const void* a, const void* b, size_t count) {
  auto* results = static_cast<Out*>(out);
  const auto* first = static_cast<const In*>(a);
  const auto* second = static_cast<const In*>(b);
  count = count / kLaneMultiple * kLaneMultiple;  // Tells the compiler that there is no tail.
  TENSORD_INDEPENDENT_ITERATIONS
  for (size_t i = 0; i < count; ++i) results[i] = Fn::Of(first[i], second[i]);
}

template <class To>
struct Casting {
  template <class From>
  static To Of(From x, From /*unused*/) {
    return CastTo<To>(x);
  }
};

struct RoundingToOdd {
  template <class From>
  static float Of(From x, From /*unused*/) {
    return RoundToOdd(x);
  }
};

template <class Fn>
struct Applying {
  template <class T>
  static T Of(T a, T b) {
    if constexpr (math::Defines<Fn, double>) {
      return math::Apply<Fn>(a);
    } else {
      return math::Apply<Fn>(a, b);
    }
  }
};

template <class Fn, class T>
void SleefLoop(void* out, const void* a, const void* /*b*/, size_t count) {
  const hn::ScalableTag<T> tag;
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto x = hn::LoadU(tag, static_cast<const T*>(a) + i);
    hn::StoreU(Sleef<Fn>::Of(x), tag, static_cast<T*>(out) + i);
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
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const Floats x = hn::LoadU(tag, in + i);
    hn::StoreU(hn::IfThenElse(IsOrdinary<Fn>(x), Fast<Fn>::Of(x), Sleef<Fn>::Of(x)), tag, out + i);
  }
}

// Four vectors at a time, because one alone waits on each step of its polynomial.
template <class Fn>
void FastLoop(void* out, const void* a, const void* /*b*/, size_t count) {
  const hn::ScalableTag<float> tag;
  const size_t lanes = hn::Lanes(tag);
  for (size_t i = 0; i < count; i += 4 * lanes) {
    const float* in = static_cast<const float*>(a) + i;
    float* results = static_cast<float*>(out) + i;
    const Floats x0 = hn::LoadU(tag, in);
    const Floats x1 = hn::LoadU(tag, in + lanes);
    const Floats x2 = hn::LoadU(tag, in + 2 * lanes);
    const Floats x3 = hn::LoadU(tag, in + 3 * lanes);
    if (HWY_UNLIKELY(!hn::AllTrue(tag, hn::And(hn::And(IsOrdinary<Fn>(x0), IsOrdinary<Fn>(x1)),
                                               hn::And(IsOrdinary<Fn>(x2), IsOrdinary<Fn>(x3)))))) {
      MixedLoop<Fn>(results, in, 4 * lanes);
      continue;
    }
    hn::StoreU(Fast<Fn>::Of(x0), tag, results);
    hn::StoreU(Fast<Fn>::Of(x1), tag, results + lanes);
    hn::StoreU(Fast<Fn>::Of(x2), tag, results + 2 * lanes);
    hn::StoreU(Fast<Fn>::Of(x3), tag, results + 3 * lanes);
  }
}

template <class Fn, class T>
constexpr VectorKernel MathKernel() {
  using Computed = std::conditional_t<kSame<T, Complex64>, Complex128, T>;
  if constexpr (kSame<T, float> && requires { Fast<Fn>::kLimit; }) {
    return FastLoop<Fn>;
  } else if constexpr (NativeFloat<T> && requires(Floats x) { Sleef<Fn>::Of(x); }) {
    return SleefLoop<Fn, T>;
  } else if constexpr (math::Defines<Fn, Computed> || math::Defines<Fn, Computed, Computed>) {
    return Loop<Applying<Fn>, T, T>;
  } else {
    return nullptr;
  }
}

// Only these targets convert float16 in hardware. Below them Highway 1.0 rounds wrongly.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
template <>
void Loop<Casting<float>, float, Float16>(void* out, const void* a, const void* /*b*/,
                                          size_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> half;
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const auto x = hn::LoadU(half, static_cast<const hwy::float16_t*>(a) + i);
    hn::StoreU(hn::PromoteTo(wide, x), wide, static_cast<float*>(out) + i);
  }
}

template <>
void Loop<Casting<Float16>, Float16, float>(void* out, const void* a, const void* /*b*/,
                                            size_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> half;
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const Floats x = hn::LoadU(wide, static_cast<const float*>(a) + i);
    hn::StoreU(hn::DemoteTo(half, x), half, static_cast<hwy::float16_t*>(out) + i);
  }
}
#endif

template <class From, class To>
constexpr VectorKernel CastKernel() {
  constexpr bool kDirect =
      (!HalfFloat<From> && !HalfFloat<To>) || kSame<From, float> || kSame<To, float>;
  if constexpr (kDirect && !kSame<From, To>) return Loop<Casting<To>, To, From>;
  return nullptr;
}

template <class From>
constexpr VectorKernel RoundToOddKernel() {
  if constexpr (!HalfFloat<From>) return Loop<RoundingToOdd, float, From>;
  return nullptr;
}

template <class From, class... Ts>
constexpr VectorKernels::ByDType kCastsFrom = {CastKernel<From, Ts>()...};

template <class... Ts>
VectorKernels Tabulate(std::tuple<Ts...> /*types*/) {
  VectorKernels kernels{.instruction_set = hwy::TargetName(HWY_TARGET),
                        .cast = {kCastsFrom<Ts, Ts...>...},
                        .round_to_odd = {RoundToOddKernel<Ts>()...}};
#define TENSORD_ROW(name) \
  kernels.math[static_cast<size_t>(Opcode::k##name)] = {MathKernel<math::name, Ts>()...};
  TENSORD_MATH_OPCODES(TENSORD_ROW)
#undef TENSORD_ROW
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
      return HWY_DISPATCH_TABLE(AllKernels)[HWY_TARGETS == target ? 0 : chosen.GetIndex()]();
    }
  }
  return Error(Reason::kValue, "this processor has no instruction set {}; it has: {}", Quote(name),
               fmt::join(InstructionSets(), ", "));
}

}  // namespace tensord::cpu
#endif
