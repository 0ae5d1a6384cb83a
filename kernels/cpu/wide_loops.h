// Loops that read floats and compute in double, built once per instruction set. Each gives the bits
// that its steps have one by one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensord::cpu {

class Lookahead;

// What a sum takes of each float x: x, x * x, or both as the parts of a complex number.
enum class Summand { kItself, kSquare, kBoth };

struct WideLoops {
  struct Sums {
    // With no `lookahead`, it fetches what follows the elements.
    void (*rows)(void* out, const void* in, int64_t rows, int64_t length, Lookahead* lookahead);
    // Adds each of up to kAbreast lines to `out` in turn.
    void (*lines)(void* out, std::span<const void* const> lines, int64_t count);
  };

  // A vector kernel for float((double(x) - centre) * factor).
  using Standardize = void (*)(void* out, const void* x, const void* centre, const void* factor,
                               size_t count);

  std::array<Sums, 3> sums;
  // Without the centre, and with it.
  std::array<Standardize, 2> standardize;
  // The same with one centre and one factor.
  decltype(standardize) standardize_by_scalars;

  const Sums& SumsOf(Summand summand) const { return sums[static_cast<size_t>(summand)]; }
};

// `index` is that of an instruction set in Highway's dispatch tables.
WideLoops WideLoopsAt(size_t index);

}  // namespace tensord::cpu
