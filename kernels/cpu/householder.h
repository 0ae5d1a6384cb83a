// Reductions of column-major matrices by Householder reflections, with LAPACK's conventions.
//
// Reflector j is I - tau[j] * v @ adjoint(v). Its vector v is 0 before element j and 1 there, and
// the rest lies below the diagonal of some matrix, in column j.
#pragma once

#include <vector>

#include "kernels/cpu/dense.h"

namespace tensord::cpu {

// The product of some reflectors, as I - v @ t @ adjoint(v). It refers to their vectors.
template <class T>
class BlockReflector {
 public:
  BlockReflector() = default;
  BlockReflector(const Crew& crew, Matrix<T> v, const T* tau);

  // Multiplies a tile from the left.
  void Apply(const Crew& crew, bool adjoint, Matrix<T> c) const;

 private:
  // The first rows of the vectors, with their zeros and ones written out.
  Matrix<T> top() const { return Square(0); }
  Matrix<T> t() const { return Square(1); }
  Matrix<T> Square(int64_t index) const {
    const int64_t width = rest_.columns;
    return {const_cast<T*>(squares_.data()) + index * width * width, width, width};
  }

  Matrix<T> rest_{};
  std::vector<T> squares_;
};

// The product of any number of them.
template <class T>
class Reflectors {
 public:
  // `v` has no more columns than rows.
  Reflectors(const Crew& crew, Matrix<T> v, const T* tau);

  // Replaces `a` by r, on the diagonal and above, and by the reflectors whose product is q.
  static Reflectors Qr(const Crew& crew, Matrix<T> a, T* tau);

  // Multiplies `c` from the left. That takes less work if it is upper triangular.
  void Apply(const Crew& crew, Matrix<T> c, bool is_triangular = false) const;

 private:
  explicit Reflectors(int64_t count);

  int64_t count_;
  int64_t width_;
  std::vector<BlockReflector<T>> blocks_;
};

// Both give a real matrix, as its diagonal `d` and the one beside that, `e`.
template <class T>
struct Reduction {
  // Of a Hermitian matrix, from its lower triangle. The reflectors are left in a[1:, :-1].
  static void Tridiagonal(const Crew& crew, Matrix<T> a, double* d, double* e, T* tau);

  // Of one with no more columns than rows. The reflectors from the left are left in `a`, and those
  // from the right in the transpose of a[:n - 1, 1:].
  static void Bidiagonal(const Crew& crew, Matrix<T> a, double* d, double* e, T* left_tau,
                         T* right_tau);
};

}  // namespace tensord::cpu
