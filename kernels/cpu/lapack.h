// The routines of LAPACK that we call, which OpenBLAS exports but has no header for everywhere.
// Fortran takes every argument by its address, and then the length of each string.
#pragma once

#include <complex>
#include <cstddef>

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORD_HOUSEHOLDER(prefix, T)                                           \
  void prefix##larfg_(const int* n, T* first, T* rest, const int* step, T* tau); \
  void prefix##geqr2_(const int* m, const int* n, T* a, const int* lda, T* tau, T* work, int* info);
#define TENSORD_GEEV(prefix, T)                                                               \
  void prefix##geev_(const char* left, const char* right, const int* n, T* a, const int* lda, \
                     T* real, T* imaginary, T* vl, const int* ldvl, T* vr, const int* ldvr,   \
                     T* work, const int* lwork, int* info, size_t, size_t);
#define TENSORD_COMPLEX_GEEV(prefix, T)                                                        \
  void prefix##geev_(const char* left, const char* right, const int* n, std::complex<T>* a,    \
                     const int* lda, std::complex<T>* w, std::complex<T>* vl, const int* ldvl, \
                     std::complex<T>* vr, const int* ldvr, std::complex<T>* work,              \
                     const int* lwork, T* real_work, int* info, size_t, size_t);
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

TENSORD_HOUSEHOLDER(s, float)
TENSORD_HOUSEHOLDER(d, double)
TENSORD_HOUSEHOLDER(c, std::complex<float>)
TENSORD_HOUSEHOLDER(z, std::complex<double>)
TENSORD_GEEV(s, float)
TENSORD_GEEV(d, double)
TENSORD_COMPLEX_GEEV(c, float)
TENSORD_COMPLEX_GEEV(z, double)

// The QR algorithm for a tridiagonal matrix, without vectors and with them, and for a bidiagonal.
void dsterf_(const int* n, double* d, double* e, int* info);
void dsteqr_(const char* vectors, const int* n, double* d, double* e, double* z, const int* ldz,
             double* work, int* info, size_t);
void dlasdq_(const char* triangle, const int* extra_columns, const int* n, const int* vt_columns,
             const int* u_rows, const int* c_columns, double* d, double* e, double* vt,
             const int* ldvt, double* u, const int* ldu, double* c, const int* ldc, double* work,
             int* info, size_t);

// One root of a secular equation, for an eigenvalue and for a singular value.
void dlaed4_(const int* n, const int* index, const double* poles, const double* z,
             double* differences, const double* rho, double* root, int* info);
void dlasd4_(const int* n, const int* index, const double* poles, const double* z,
             double* differences, const double* rho, double* root, double* sums, int* info);
}

#undef TENSORD_HOUSEHOLDER
#undef TENSORD_GEEV
#undef TENSORD_COMPLEX_GEEV
