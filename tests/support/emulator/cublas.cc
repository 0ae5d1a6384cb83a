// The emulator's libcublas: the one product that tensord calls, as plain loops, with the rules that
// cuBLAS documents for its arguments.
#include <complex>
#include <functional>
#include <memory>

#include <cublas_v2.h>
#include <cuda.h>

#include "kernels/core/elements.h"

namespace {

using namespace tensord;
using Number = std::complex<double>;

template <class Visitor>
void Visit(cudaDataType type, const Visitor& visitor) {
  if (type == CUDA_R_16F) visitor(Float16{});
  if (type == CUDA_R_16BF) visitor(BFloat16{});
  if (type == CUDA_R_32F) visitor(float{});
  if (type == CUDA_R_64F) visitor(double{});
  if (type == CUDA_C_32F) visitor(Complex64{});
  if (type == CUDA_C_64F) visitor(Complex128{});
}

Number Read(const void* data, cudaDataType type, int64_t index) {
  Complex128 z{};
  Visit(type, [&]<class T>(T) { z = CastTo<Complex128>(static_cast<const T*>(data)[index]); });
  return {z.re, z.im};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  CUstream stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  return (mode & CUBLAS_TF32_TENSOR_OP_MATH) == 0 ? CUBLAS_STATUS_SUCCESS
                                                  : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType type_a, int64_t lda, long long step_a,
    const void* b, cudaDataType type_b, int64_t ldb, long long step_b, const void* beta, void* c,
    cudaDataType type_c, int64_t ldc, long long step_c, int64_t batch, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  if (lda < (plain_a ? m : k) || ldb < (plain_b ? k : n) || ldc < m || step_a < 0 || step_b < 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool half = type_a == CUDA_R_16F || type_a == CUDA_R_16BF;
  const bool wide = type_a == CUDA_R_64F || type_a == CUDA_C_64F;
  const cudaDataType scale = half ? CUDA_R_32F : type_a;
  if (type_a != type_b || (type_c != type_a && type_c != scale) ||
      compute != (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) || Read(alpha, scale, 0) != 1.0 ||
      Read(beta, scale, 0) != 0.0) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  using Work = std::function<void()>;
  auto* const work = new Work([=] {
    for (int64_t at = 0; at < batch * n * m; ++at) {
      const int64_t i = at % m;
      const int64_t j = at / m % n;
      const int64_t matrix = at / m / n;
      Number sum = 0;
      for (int64_t p = 0; p < k; ++p) {
        const Number x = Read(a, type_a, matrix * step_a + (plain_a ? i + p * lda : p + i * lda));
        const Number y = Read(b, type_b, matrix * step_b + (plain_b ? p + j * ldb : j + p * ldb));
        sum += x * y;
      }
      Visit(type_c, [&]<class T>(T) {
        static_cast<T*>(c)[matrix * step_c + i + j * ldc] =
            CastTo<T>(Complex128{sum.real(), sum.imag()});
      });
    }
  });
  const auto run = [](void* data) { (*std::unique_ptr<Work>(static_cast<Work*>(data)))(); };
  return cuLaunchHostFunc(handle->stream, run, work) == CUDA_SUCCESS
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
