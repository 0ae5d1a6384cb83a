// The inner loops of Fourier transforms, built once per instruction set.
#pragma once

#include <cstdint>

#include "kernels/core/elements.h"

namespace tensord::cpu {

// The largest prime that a pass takes. Past it, Bluestein's method is the faster.
inline constexpr int64_t kLargestRadix = 127;

// One pass of forward transforms that lie side by side, each in a column of a band. It joins every
// `radix` short transforms into a long one, in place.
template <class T>
struct Pass {
  // 2, 4, 8 or an odd prime.
  int64_t radix;
  // The length of a short transform.
  int64_t span;
  // The row of each element of a column, and the rows between short transforms that are joined.
  const int32_t* slots;
  int64_t step;
  // The powers of exp(-2 pi i / (radix * span)) are every `share`th of `roots`.
  const Complex<T>* roots;
  int64_t share;
};

// In each loop, `out` may be the first input.
template <class T>
struct FourierLoops {
  using Number = Complex<T>;

  // A column has `length` elements. A row has `width` numbers, which fill whole cache lines.
  void (*pass)(const Pass<T>& pass, Number* band, int64_t length, int64_t width);
  // x * a
  void (*multiply)(Number* out, const Number* x, const Number* a, int64_t count);
  // x * a * b, for a row of a band.
  void (*twist)(Number* out, const Number* x, const Number* a, const Number* b, int64_t count);
  // With a = x[k], b = conj(x[last - k]) and t = factor * powers[k], for each k below `count`:
  //   out[k] = scale * (a + b + t * (a - b))
  //   out[last - k] = scale * conj(a + b - t * (a - b))
  void (*untangle)(Number* out, const Number* x, int64_t last, int64_t count, const Number* powers,
                   Number factor, T scale);
};

// For float and double, and a VectorKernels::index.
template <class T>
FourierLoops<T> FourierLoopsAt(size_t index);

}  // namespace tensord::cpu
