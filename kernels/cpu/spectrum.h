// Eigenvalues of tridiagonal matrices and singular values of bidiagonal ones, in no order.
//
// `d` is the diagonal, and is replaced by the values. `e` is the one beside it, and is overwritten.
// Each function returns false if an iteration has not converged, and may after a stop.
#pragma once

#include "kernels/cpu/dense.h"

namespace tensord::cpu {

bool Eigenvalues(int64_t n, double* d, double* e);
bool SingularValues(int64_t n, double* d, double* e);

// How many numbers the two below need as `room`.
int64_t RoomToDivide(int64_t n);

// With a column of each square matrix for each value. Those come filled with zeros.
bool Eigenvectors(const Crew& crew, double* d, double* e, Matrix<double> q, double* room);
bool SingularVectors(const Crew& crew, double* d, double* e, Matrix<double> u, Matrix<double> v,
                     double* room);

}  // namespace tensord::cpu
