// What the stand-ins for cuBLAS and cuSOLVER share. They compute in complex128 whatever the type,
// and leave decompositions to LAPACK's own drivers, whose conventions NVIDIA's libraries follow.
#pragma once

#include <complex>
#include <functional>
#include <memory>
#include <vector>

#include <cublas_v2.h>
#include <cuda.h>

#include "kernels/core/elements.h"

#define FOR_EACH_TYPE(X)      \
  X(S, float, CUDA_R_32F)     \
  X(D, double, CUDA_R_64F)    \
  X(C, cuComplex, CUDA_C_32F) \
  X(Z, cuDoubleComplex, CUDA_C_64F)

namespace emulator {

using Number = std::complex<double>;

extern "C" {
void ztrsm_(const char*, const char*, const char*, const char*, const int*, const int*,
            const Number*, const Number*, const int*, Number*, const int*);
void zgetrf2_(const int*, const int*, Number*, const int*, int*, int*);
}

template <class Visitor>
void Visit(cudaDataType type, const Visitor& visitor) {
  if (type == CUDA_R_16F) visitor(tensord::Float16{});
  if (type == CUDA_R_16BF) visitor(tensord::BFloat16{});
  if (type == CUDA_R_32F) visitor(float{});
  if (type == CUDA_R_64F) visitor(double{});
  if (type == CUDA_C_32F) visitor(tensord::Complex64{});
  if (type == CUDA_C_64F) visitor(tensord::Complex128{});
}

inline Number Read(const void* data, cudaDataType type, int64_t index) {
  tensord::Complex128 z{};
  Visit(type, [&]<class T>(T) {
    z = tensord::CastTo<tensord::Complex128>(static_cast<const T*>(data)[index]);
  });
  return {z.re, z.im};
}

inline void Write(void* data, cudaDataType type, int64_t index, Number z) {
  Visit(type, [&]<class T>(T) {
    static_cast<T*>(data)[index] = tensord::CastTo<T>(tensord::Complex128{z.real(), z.imag()});
  });
}

// Of a column-major matrix on the GPU, with no gaps.
struct Copy : std::vector<Number> {
  Copy(void* origin, cudaDataType type, int64_t rows, int64_t columns, int64_t stride)
      : vector(rows * columns), origin(origin), type(type), m(rows), n(columns), stride(stride) {
    for (int i = 0; i < m * n; ++i) (*this)[i] = Read(origin, type, i / m * stride + i % m);
  }

  void Store() const {
    for (int i = 0; i < m * n; ++i) Write(origin, type, i / m * stride + i % m, (*this)[i]);
  }

  void* origin;
  cudaDataType type;
  int m;
  int n;
  int64_t stride;
};

// Returns whether the stream has taken it. The work sees device memory.
inline bool Enqueue(CUstream stream, std::function<void()> work) {
  using Work = std::function<void()>;
  const auto run = [](void* data) { (*std::unique_ptr<Work>(static_cast<Work*>(data)))(); };
  return cuLaunchHostFunc(stream, run, new Work(std::move(work))) == CUDA_SUCCESS;
}

inline const char* LetterOf(cublasFillMode_t fill) {
  return fill == CUBLAS_FILL_MODE_LOWER ? "L" : "U";
}

template <class Integer>
int Getrf(Copy a, Integer* pivots) {
  std::vector<int> found(std::min(a.m, a.n));
  int info = 0;
  zgetrf2_(&a.m, &a.n, a.data(), &a.m, found.data(), &info);
  a.Store();
  std::copy(found.begin(), found.end(), pivots);
  return info;
}

}  // namespace emulator
