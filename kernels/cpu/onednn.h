// Products by the processor's matrix and dot-product instructions, which oneDNN has kernels for.
#pragma once

#include "kernels/cpu/multiplier.h"

namespace tensord::cpu {

// Whether the instruction set has them for such factors, and the matrices are large enough to gain.
// Without them, oneDNN's sums of int8 saturate.
bool HasDotProducts(const VectorKernels& kernels, const Factors& factors);

// Null if oneDNN refuses the factors.
MultiplierPtr OneDnnMultiplier(const VectorKernels& kernels, const Factors& factors);

}  // namespace tensord::cpu
