// Float32 arithmetic that passes its results on in registers.
//
// A chain is a list of links. Each does one thing to the vectors that it is handed, and jumps to
// the next with them as its arguments. That costs half as much as a pass through L1. Polynomials
// are not links, since they need those registers for themselves.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/core/dtype.h"
#include "kernels/core/map_program.h"

namespace tensord::cpu {

struct Link {
  // Its true type depends on the instruction set.
  using Code = void (*)();

  Code code;
  // What it loads, stores, or takes as its other operand.
  int place;
  // A chain ends with a store.
  bool is_last = false;
};

// Loads the elements of `in`, a few vectors at a time, and hands them to `first`.
using Chain = void (*)(const void* in, const Link* first, const std::byte* const* places,
                       size_t count);

// All null for an instruction set below AVX2.
struct LinkCodes {
  // With a cast from or to that dtype. `stream` stores past the cache, at a cache line's start.
  std::array<Chain, kDTypeCount> start;
  std::array<Link::Code, kDTypeCount> load;
  std::array<Link::Code, kDTypeCount> store;
  std::array<Link::Code, kDTypeCount> stream;
  // By whether the vectors are the first operand or the second.
  std::array<std::array<Link::Code, 2>, kOpcodeCount> math;
};

}  // namespace tensord::cpu
