// The roots of unity of any order, from two tables of about its square root in size.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "kernels/core/elements.h"

namespace tensord::cpu {

// Each root is within about one rounding error of double precision, since none comes from a
// recurrence.
class Roots {
 public:
  static size_t Bytes(int64_t order) {
    const int shift = ShiftFor(order);
    return ((int64_t{1} << shift) + (order >> shift) + 1) * sizeof(Complex128);
  }

  // `room` has that many bytes, and holds the tables.
  Roots(int64_t order, std::byte* room)
      : shift_(ShiftFor(order)),
        mask_((int64_t{1} << shift_) - 1),
        fine_(reinterpret_cast<Complex128*>(room)),
        coarse_(fine_ + mask_ + 1) {
    for (int64_t k = 0; k <= mask_; ++k) fine_[k] = Computed(k, order, -1);
    for (int64_t k = 0; k < order; k += mask_ + 1) coarse_[k >> shift_] = Computed(k, order, 0);
  }

  // exp(-2 pi i power / order), or its inverse. The power is less than the order.
  template <class T>
  Complex<T> Get(int64_t power, bool inverse) const {
    const auto [a, b] = coarse_[power >> shift_];
    const auto [c, d] = fine_[power & mask_];
    const double im = b + (a * d + b * c);
    return {static_cast<T>(a + (a * c - b * d)), static_cast<T>(inverse ? -im : im)};
  }

 private:
  // The roots of a small order are all in the coarse table.
  static int ShiftFor(int64_t order) {
    const auto bits = static_cast<int>(std::bit_width<uint64_t>(order - 1));
    return std::clamp(bits - 6, 0, bits / 2);
  }

  // The root plus `offset`. The angle is brought into the first octant in integers, so that the
  // roots on the axes are exact.
  static Complex128 Computed(int64_t power, int64_t order, int offset) {
    const int64_t in_half = 8 * std::min(power, order - power);
    const int64_t in_quadrant = std::min(in_half, 4 * order - in_half);
    const int64_t in_octant = std::min(in_quadrant, 2 * order - in_quadrant);
    const long double angle = std::numbers::pi_v<long double> / 4 * in_octant / order;
    long double cosine = std::cos(angle);
    long double sine = std::sin(angle);
    if (in_octant != in_quadrant) std::swap(cosine, sine);
    return {static_cast<double>((in_quadrant != in_half ? -cosine : cosine) + offset),
            static_cast<double>(2 * power > order ? sine : -sine)};
  }

  int shift_;
  int64_t mask_;
  // Roots near 1, less 1, which keeps their digits.
  Complex128* fine_;
  Complex128* coarse_;
};

}  // namespace tensord::cpu
