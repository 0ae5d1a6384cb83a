// The emulator's libcublas: the routines that tensord calls, with the rules that cuBLAS documents
// for their arguments.
#include <cublas_v2.h>

#include "tests/support/emulator/numbers.h"

using namespace emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-macro-parentheses)
struct cublasContext {
  CUstream stream = nullptr;
};

namespace {

cublasStatus_t Queued(cublasHandle_t handle, std::function<void()> work) {
  return Enqueue(handle->stream, std::move(work)) ? CUBLAS_STATUS_SUCCESS
                                                  : CUBLAS_STATUS_EXECUTION_FAILED;
}

// `system(i)` gives the addresses of a and b.
cublasStatus_t Trsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                    cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,
                    cudaDataType type, const void* alpha, int lda, int ldb, int64_t batch,
                    const std::function<std::pair<const void*, void*>(int64_t)>& system) {
  const int order = side == CUBLAS_SIDE_LEFT ? m : n;
  if (lda < order || ldb < m) return CUBLAS_STATUS_INVALID_VALUE;
  return Queued(handle, [=, factor = Read(alpha, type, 0)] {
    for (int64_t i = 0; i < batch; ++i) {
      const auto [triangle, columns] = system(i);
      const Copy a(const_cast<void*>(triangle), type, order, order, lda);
      Copy b(columns, type, m, n, ldb);
      ztrsm_(side == CUBLAS_SIDE_LEFT ? "L" : "R", LetterOf(fill), &"NTC"[op],
             diagonal == CUBLAS_DIAG_UNIT ? "U" : "N", &m, &n, &factor, a.data(), &order, b.data(),
             &m);
      b.Store();
    }
  });
}

}  // namespace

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
  return Queued(handle, [=] {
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
      Write(c, type_c, matrix * step_c + i + j * ldc, sum);
    }
  });
}

#define STAND_INS(Prefix, T, type)                                                                \
  cublasStatus_t cublas##Prefix##trsm_v2_64(                                                      \
      cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t op,  \
      cublasDiagType_t diagonal, int64_t m, int64_t n, const T* alpha, const T* a, int64_t lda,   \
      T* b, int64_t ldb) {                                                                        \
    return Trsm(handle, side, fill, op, diagonal, m, n, type, alpha, lda, ldb, 1,                 \
                [=](int64_t) { return std::pair(a, b); });                                        \
  }                                                                                               \
  cublasStatus_t cublas##Prefix##trsmBatched_64(                                                  \
      cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t op,  \
      cublasDiagType_t diagonal, int64_t m, int64_t n, const T* alpha, const T* const* a,         \
      int64_t lda, T* const* b, int64_t ldb, int64_t batch) {                                     \
    return Trsm(handle, side, fill, op, diagonal, m, n, type, alpha, lda, ldb, batch,             \
                [=](int64_t i) { return std::pair(a[i], b[i]); });                                \
  }                                                                                               \
  cublasStatus_t cublas##Prefix##getrfBatched(cublasHandle_t handle, int n, T* const* a, int lda, \
                                              int* pivots, int* infos, int batch) {               \
    if (lda < n) return CUBLAS_STATUS_INVALID_VALUE;                                              \
    return Queued(handle, [=] {                                                                   \
      for (int i = 0; i < batch; ++i) infos[i] = Getrf({a[i], type, n, n, lda}, pivots + i * n);  \
    });                                                                                           \
  }
FOR_EACH_TYPE(STAND_INS)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-macro-parentheses)
