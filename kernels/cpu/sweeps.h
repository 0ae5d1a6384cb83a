// Complex Fourier transforms of lengths that have only small prime factors, by Cooley and Tukey's
// method on two levels.
//
// A sweep goes once over memory. It copies a band of columns into the cache, transforms them side
// by side, one in each lane of a vector, and copies them out. A short length takes one sweep. A
// long one is split into factors that each take one: the first sweep puts the elements in
// digit-reversed order, and the others work in place.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>

#include "kernels/cpu/fourier_loops.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/roots.h"

namespace tensord::cpu {

// Some of the lines that are transformed, as a grid of `outer` by `inner`.
struct Slab {
  int64_t outer;
  int64_t inner;
  // Null if the work on it stays on the calling thread.
  const Launch* threads;

  int64_t lines() const { return outer * inner; }

  // As Launch::InParallel.
  void Share(int64_t items, int64_t work, absl::FunctionRef<void(int64_t, int64_t)> body) const {
    if (threads == nullptr) return body(0, items);
    threads->InParallel(items, work, body);
  }
};

// Where the lines of a slab lie.
template <class Element>
struct Lines {
  Element* data;
  // The strides of the axes [outer, length, inner].
  int64_t outer;
  int64_t along = 1;
  int64_t inner = 0;

  Element* At(int64_t o, int64_t position = 0, int64_t i = 0) const {
    return data + o * outer + position * along + i * inner;
  }
};

// The length of each sweep's transforms. Empty if `length` has a prime factor above kLargestRadix.
std::vector<int64_t> SweepLengths(int64_t length);

// The bytes in a row of a band. Columns that are neighbours in memory get long rows, so that they
// are read in long runs.
int64_t BandRowBytes(int64_t length, bool neighbours);

template <class T>
class Sweeps {
 public:
  using Number = Complex<T>;

  // `room` has Roots::Bytes(length).
  Sweeps(int64_t length, const FourierLoops<T>& loops, std::byte* room);
  // Its passes point into its tables.
  Sweeps(const Sweeps&) = delete;

  // It does not scale. `in` and `out` do not overlap.
  void Run(const Slab& slab, Lines<Number> in, Lines<Number> out, bool inverse) const;

 private:
  struct Sweep {
    // Of its own transforms, and of those that the earlier sweeps have made.
    int64_t length;
    int64_t span;
    std::vector<Pass<T>> passes;
    // Of a band. Some stay unused, so that no pass takes rows that are a power of two apart, which
    // would compete for the same places in the cache.
    int64_t rows = 1;
    // The row of each element that goes in, forward and inverse. An inverse transform is the
    // forward one of the elements in reverse order, but for the first.
    std::array<std::vector<int32_t>, 2> places;
    // The row of each term that comes out.
    std::vector<int32_t> slots;
    std::vector<Number> roots;
  };
  struct Band;

  void AddSweep(int64_t length, int64_t span);
  void RunSweep(const Sweep& sweep, const Slab& slab, Lines<Number> in, Lines<Number> out,
                bool inverse) const;
  int64_t DigitReversed(int64_t position) const;
  void Load(const Sweep& sweep, const Band& band, int64_t step, bool inverse) const;
  void Transform(std::span<const Pass<T>> passes, Number* band, int64_t width) const;
  void Store(const Sweep& sweep, const Band& band, int64_t step) const;

  int64_t length_;
  const FourierLoops<T>& loops_;
  Roots roots_;
  std::vector<Sweep> sweeps_;
};

}  // namespace tensord::cpu
