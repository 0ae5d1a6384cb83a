// Turning a small matrix, for kernels that compute their results the other way round.
#pragma once

#include "kernels/cpu/block.h"

namespace tensord::cpu {

// Writes the columns of a row-major block to `out`, as rows that are `stride` elements apart.
void WriteTransposed(const Block& x, std::byte* out, int64_t stride);

}  // namespace tensord::cpu
