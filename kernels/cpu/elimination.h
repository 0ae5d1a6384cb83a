// Gaussian elimination, in place, of column-major matrices.
#pragma once

#include "kernels/cpu/dense.h"

namespace tensord::cpu {

template <class T>
struct Elimination {
  // Replaces the upper triangle by u, where a = adjoint(u) @ u. Returns false unless the matrix is
  // positive definite.
  static bool Cholesky(const Crew& crew, Matrix<T> a);

  // Leaves u on the diagonal and above, and l below. Step i has exchanged row i with the one that
  // is `pivots[i]` further down. A singular matrix leaves a 0 on the diagonal.
  static void Lu(const Crew& crew, Matrix<T> a, int64_t* pivots);
};

}  // namespace tensord::cpu
