// The steps of a matrix product, which convolution and attention take too.
#pragma once

#include "kernels/core/layout.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

// Writes the elements of a layout to `out`, in row-major order and in another dtype.
void Convert(const VectorKernels& kernels, const std::byte* data, DType from, const Layout& layout,
             DType to, std::byte* out);

// A Gemm for panels of floats, real or complex, that are not half types. The stride of `b`, and
// that of `a` if it is transposed, must fit an int.
class PanelProduct {
 public:
  // `least` is the smaller of m and n for the whole matrices.
  PanelProduct(const VectorKernels& kernels, DType dtype, int64_t least);

  void operator()(int64_t m, int64_t k, int64_t n, const Panel& a, const Panel& b, void* c,
                  int64_t stride, bool adds) const;

 private:
  DType dtype_;
  // Null if OpenBLAS does it.
  Gemm own_;
};

}  // namespace tensord::cpu
