#include "kernels/cpu/fourier_loops.h"

#include <array>
#include <numbers>
#include <tuple>

// Highway compiles the part up to HWY_ONCE again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fourier_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A vector of up to `kMost` complex numbers, as they lie in memory. Its operators work part by
// part.
#if HWY_TARGET == HWY_SCALAR
template <class T, size_t kMost = 8>
struct Vector {
  static constexpr int64_t kCount = 1;
  T re;
  T im;

  static Vector Load(const Complex<T>* from) { return {from->re, from->im}; }
  static Vector Of(T part) { return {part, part}; }
  static Vector Of(T re, T im) { return {re, im}; }
  void Store(Complex<T>* to) const { *to = {re, im}; }
  Vector operator+(Vector x) const { return {re + x.re, im + x.im}; }
  Vector operator-(Vector x) const { return {re - x.re, im - x.im}; }
  Vector operator*(Vector x) const { return {re * x.re, im * x.im}; }
  Vector Plus(Vector a, Vector b) const { return *this + a * b; }
  Vector Swapped() const { return {im, re}; }
  Vector RealParts() const { return {re, re}; }
  Vector ImaginaryParts() const { return {im, im}; }
  Vector Reversed() const { return *this; }
};
#else
template <class T, size_t kMost = 8>
struct Vector {
  using Tag = hn::CappedTag<T, 2 * kMost>;
  static constexpr int64_t kCount = hn::MaxLanes(Tag()) / 2;
  hn::Vec<Tag> parts;

  static HWY_INLINE Vector Load(const Complex<T>* from) { return {hn::LoadU(Tag(), &from->re)}; }
  static HWY_INLINE Vector Of(T part) { return {hn::Set(Tag(), part)}; }
  static HWY_INLINE Vector Of(T re, T im) { return {hn::OddEven(Of(im).parts, Of(re).parts)}; }
  HWY_INLINE void Store(Complex<T>* to) const { hn::StoreU(parts, Tag(), &to->re); }
  HWY_INLINE Vector operator+(Vector x) const { return {parts + x.parts}; }
  HWY_INLINE Vector operator-(Vector x) const { return {parts - x.parts}; }
  HWY_INLINE Vector operator*(Vector x) const { return {parts * x.parts}; }
  // This plus a * b.
  HWY_INLINE Vector Plus(Vector a, Vector b) const { return {hn::MulAdd(a.parts, b.parts, parts)}; }
  // Each number's parts change places.
  HWY_INLINE Vector Swapped() const { return {hn::Reverse2(Tag(), parts)}; }
  // Each one twice.
  HWY_INLINE Vector RealParts() const { return {hn::DupEven(parts)}; }
  HWY_INLINE Vector ImaginaryParts() const { return {hn::DupOdd(parts)}; }
  HWY_INLINE Vector Reversed() const { return Vector{hn::Reverse(Tag(), parts)}.Swapped(); }
};
#endif

// The complex product of x and re + i im.
template <class V>
HWY_INLINE V Times(V x, V re, V im) {
  return (x * re).Plus(x.Swapped(), im * V::Of(-1, 1));
}

template <class V>
HWY_INLINE V Times(V x, V y) {
  return Times(x, y.RealParts(), y.ImaginaryParts());
}

template <class V>
HWY_INLINE V Conjugate(V x) {
  return x * V::Of(1, -1);
}

// a - i b and a + i b
template <class V>
HWY_INLINE void Cross(V a, V b, V& minus, V& plus) {
  minus = a.Plus(b.Swapped(), V::Of(1, -1));
  plus = a.Plus(b.Swapped(), V::Of(-1, 1));
}

template <class V>
HWY_INLINE void FourPoints(V a, V b, V c, V d, V* out, int64_t step) {
  out[0] = (a + c) + (b + d);
  out[2 * step] = (a + c) - (b + d);
  Cross(a - c, b - d, out[step], out[3 * step]);
}

template <class T>
HWY_INLINE void EightPoints(const Vector<T>* x, Vector<T>* out) {
  using V = Vector<T>;
  FourPoints(x[0] + x[4], x[1] + x[5], x[2] + x[6], x[3] + x[7], out, 2);
  V even_minus;
  V even_plus;
  V odd_minus;
  V odd_plus;
  Cross(x[0] - x[4], x[2] - x[6], even_minus, even_plus);
  Cross(x[1] - x[5], x[3] - x[7], odd_minus, odd_plus);
  // Times 1 - i and 1 + i.
  odd_minus = odd_minus.Plus(odd_minus.Swapped(), V::Of(1, -1));
  odd_plus = odd_plus.Plus(odd_plus.Swapped(), V::Of(-1, 1));
  constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
  out[1] = even_minus.Plus(odd_minus, V::Of(kRootOfHalf));
  out[5] = even_minus.Plus(odd_minus, V::Of(-kRootOfHalf));
  out[7] = even_plus.Plus(odd_plus, V::Of(kRootOfHalf));
  out[3] = even_plus.Plus(odd_plus, V::Of(-kRootOfHalf));
}

// The points j and radix - j share their cosines and sines. It overwrites x. The sums for
// `kAbreast` pairs of results are made together, so that none waits for its last term.
template <class T, int kAbreast>
HWY_INLINE void OddPoints(int64_t radix, const Complex<T>* roots, Vector<T>* x, Vector<T>* out) {
  using V = Vector<T>;
  out[0] = x[0];
  for (int64_t j = 1; j <= radix / 2; ++j) {
    const V sum = x[j] + x[radix - j];
    x[radix - j] = x[radix - j] - x[j];
    x[j] = sum;
    out[0] = out[0] + sum;
  }
#pragma GCC unroll 6
  for (int64_t first = 1; first <= radix / 2; first += kAbreast) {
    std::array<V, kAbreast> cosines;
    std::array<V, kAbreast> sines;
    std::array<int64_t, kAbreast> powers{};
    cosines.fill(x[0]);
    sines.fill(V::Of(0));
#pragma GCC unroll 6
    for (int64_t j = 1; j <= radix / 2; ++j) {
      for (int i = 0; i < kAbreast; ++i) {
        powers[i] += first + i;
        powers[i] -= powers[i] >= radix ? radix : 0;
        cosines[i] = cosines[i].Plus(x[j], V::Of(roots[powers[i]].re));
        sines[i] = sines[i].Plus(x[radix - j], V::Of(roots[powers[i]].im));
      }
    }
    // Past the middle, the same pairs come again.
    for (int i = 0; i < kAbreast; ++i) {
      Cross(cosines[i], sines[i], out[first + i], out[radix - first - i]);
    }
  }
}

// The butterflies that take one term of each short transform. `kRadix` is 0 for any odd prime.
template <class T, int64_t kRadix, bool kTwiddles>
HWY_INLINE void Butterflies(const Pass<T>& pass, Complex<T>* band, int64_t length, int64_t width,
                            int64_t term, const Complex<T>* roots) {
  using V = Vector<T>;
  constexpr int64_t kRoom = kRadix > 0 ? kRadix : kLargestRadix;
  const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
  const int64_t step = pass.step * width;
  std::array<Complex<T>, kRoom> twiddles;
  for (int64_t j = 1; kTwiddles && j < radix; ++j) twiddles[j] = pass.roots[j * term * pass.share];
  for (int64_t element = term; element < length; element += radix * pass.span) {
    Complex<T>* const first = band + pass.slots[element] * width;
    for (Complex<T>* at = first; at < first + width; at += V::kCount) {
      std::array<V, kRoom> x;
      std::array<V, kRoom> out;
      x[0] = V::Load(at);
      for (int64_t j = 1; j < radix; ++j) {
        x[j] = V::Load(at + j * step);
        if constexpr (kTwiddles) x[j] = Times(x[j], V::Of(twiddles[j].re), V::Of(twiddles[j].im));
      }
      if constexpr (kRadix == 2) {
        out = {x[0] + x[1], x[0] - x[1]};
      } else if constexpr (kRadix == 4) {
        FourPoints(x[0], x[1], x[2], x[3], out.data(), 1);
      } else if constexpr (kRadix == 8) {
        EightPoints(x.data(), out.data());
      } else {
        OddPoints<T, (kRadix > 0 ? 1 : 4)>(radix, roots, x.data(), out.data());
      }
      for (int64_t k = 0; k < radix; ++k) out[k].Store(at + k * step);
    }
  }
}

// It takes a copy, which no store can change.
template <class T, int64_t kRadix>
HWY_NOINLINE void PassOf(const Pass<T> pass, Complex<T>* band, int64_t length, int64_t width) {
  std::array<Complex<T>, (kRadix > 0 ? kRadix : kLargestRadix)> roots;
  const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
  for (int64_t j = 0; j < radix; ++j) roots[j] = pass.roots[j * pass.span * pass.share];
  Butterflies<T, kRadix, false>(pass, band, length, width, 0, roots.data());
  for (int64_t term = 1; term < pass.span; ++term) {
    Butterflies<T, kRadix, true>(pass, band, length, width, term, roots.data());
  }
}

template <class T, int64_t... kRadix>
void AnyPass(const Pass<T>& pass, Complex<T>* band, int64_t length, int64_t width) {
  auto* chosen = PassOf<T, 0>;
  ((chosen = pass.radix == kRadix ? PassOf<T, kRadix> : chosen), ...);
  chosen(pass, band, length, width);
}

// This and Untangle take what is left over one by one.
template <class T, class V = Vector<T>>
void Multiply(Complex<T>* out, const Complex<T>* x, const Complex<T>* a, int64_t count) {
  int64_t i = 0;
  for (; i + V::kCount <= count; i += V::kCount) {
    Times(V::Load(x + i), V::Load(a + i)).Store(out + i);
  }
  if constexpr (V::kCount > 1) Multiply<T, Vector<T, 1>>(out + i, x + i, a + i, count - i);
}

template <class T>
void Twist(Complex<T>* out, const Complex<T>* x, const Complex<T>* a, const Complex<T>* b,
           int64_t count) {
  using V = Vector<T>;
  for (int64_t i = 0; i < count; i += V::kCount) {
    Times(V::Load(x + i), Times(V::Load(a + i), V::Load(b + i))).Store(out + i);
  }
}

template <class T, class V = Vector<T>>
void Untangle(Complex<T>* out, const Complex<T>* x, int64_t last, int64_t count,
              const Complex<T>* powers, Complex<T> factor, T scale) {
  int64_t k = 0;
  for (; k + V::kCount <= count; k += V::kCount) {
    const int64_t mirror = last - k - (V::kCount - 1);
    const V a = V::Load(x + k);
    const V b = Conjugate(V::Load(x + mirror).Reversed());
    const V turned = Times(a - b, Times(V::Load(powers + k), V::Of(factor.re), V::Of(factor.im)));
    ((a + b + turned) * V::Of(scale)).Store(out + k);
    ((a + b - turned) * V::Of(scale, -scale)).Reversed().Store(out + mirror);
  }
  if constexpr (V::kCount > 1) {
    Untangle<T, Vector<T, 1>>(out + k, x + k, last - 2 * k, count - k, powers + k, factor, scale);
  }
}

template <class T>
constexpr FourierLoops<T> kLoops = {AnyPass<T, 2, 3, 4, 5, 7, 8, 11, 13>, Multiply<T>, Twist<T>,
                                    Untangle<T>};

}  // namespace

std::tuple<FourierLoops<float>, FourierLoops<double>> AllFourierLoops() {
  return {kLoops<float>, kLoops<double>};
}

}  // namespace tensord::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::cpu {

HWY_EXPORT(AllFourierLoops);

template <class T>
FourierLoops<T> FourierLoopsAt(size_t index) {
  return std::get<FourierLoops<T>>(HWY_DISPATCH_TABLE(AllFourierLoops)[index]());
}

template FourierLoops<float> FourierLoopsAt(size_t);
template FourierLoops<double> FourierLoopsAt(size_t);

}  // namespace tensord::cpu
#endif
