// Our own product of float matrices. It is built for AVX2 alone, where it is measured to beat
// OpenBLAS on a tile; other instruction sets use that.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensord::cpu {

// Part of a matrix.
struct Panel {
  const std::byte* data;
  // Between rows or, if it is transposed, between columns.
  int64_t stride;
  bool transposed;
};

// Sets c[m, n], whose rows are `stride` apart, to a[m, k] @ b[k, n], or adds that to it.
using Gemm = void (*)(int64_t m, int64_t k, int64_t n, const Panel& a, const Panel& b, void* c,
                      int64_t stride, bool adds);

}  // namespace tensord::cpu
