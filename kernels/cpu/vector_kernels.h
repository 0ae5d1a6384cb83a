// The vector kernels, built once per instruction set and chosen at run time.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/dtype.h"
#include "kernels/core/map_program.h"
#include "kernels/cpu/chains.h"
#include "kernels/cpu/dots.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/wide_loops.h"

namespace tensord::cpu {

// Kernels take a multiple of this many elements. So they have no scalar tail, and an element is
// computed by the same instructions wherever it lies.
inline constexpr size_t kLaneMultiple = 64;

// `out` may be an operand of the same element size. A kernel ignores operands that it has no use
// for.
using VectorKernel = void (*)(void* out, const void* a, const void* b, const void* c, size_t count);

struct VectorKernels {
  using ByDType = std::array<VectorKernel, kDTypeCount + 1>;  // With kWideRecord.

  std::string_view instruction_set;
  // Its place in Highway's dispatch tables.
  size_t index = 0;
  // By the last operand's dtype. Half types have hardly any math, and cast only to and from
  // float32.
  std::array<ByDType, kOpcodeCount> math{};
  std::array<ByDType, kDTypeCount> cast{};  // [from][to]
  // To float32, on the way to a half type.
  ByDType round_to_odd{};
  // For float32, where `b` is one element: the commonest opcodes, and exp(a - b) if that is faster
  // than its two steps.
  std::array<VectorKernel, kOpcodeCount> with_scalar{};
  VectorKernel shifted_exp = nullptr;
  LinkCodes links{};
  Loops loops{};
  WideLoops wide{};
  std::array<Dots, kDTypeCount> dots{};
  Gemms gemms{};
};

// Those that this processor has, best first, such as "AVX2".
std::vector<std::string> InstructionSets();

// The best instruction set if `name` is empty.
absl::StatusOr<VectorKernels> KernelsFor(std::string_view name);

}  // namespace tensord::cpu
