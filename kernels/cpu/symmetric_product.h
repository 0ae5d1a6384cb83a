// The inner loop of the reduction to tridiagonal form. BLAS has one for a whole matrix, which
// threads could not share, and two general products would read each element twice.
#pragma once

#include <cstdint>

namespace tensord::cpu {

// Dense::AddHermitianProduct for real numbers. Like BLAS, it uses the best instruction set.
void AddSymmetricProduct(const float* a, int64_t rows, int64_t columns, int64_t stride,
                         const float* x, float* y);
void AddSymmetricProduct(const double* a, int64_t rows, int64_t columns, int64_t stride,
                         const double* x, double* y);

}  // namespace tensord::cpu
