// The functions of cuSOLVER and cuBLAS that decompositions and solves call, as api.h has the
// driver's.
#pragma once

#include <cusolverDn.h>

#include "kernels/core/errors.h"
#include "kernels/cuda/api.h"

#define TENSORD_IN_EACH_TYPE(X, library, name) \
  X(library##S##name) X(library##D##name) X(library##C##name) X(library##Z##name)
#define TENSORD_WITH_ITS_QUERY(X, name) X(name) X(name##_bufferSize)

#define TENSORD_CUSOLVER_FUNCTIONS(X)               \
  X(cusolverDnCreate)                               \
  X(cusolverDnDestroy)                              \
  X(cusolverDnSetStream)                            \
  X(cusolverDnCreateParams)                         \
  X(cusolverDnDestroyParams)                        \
  TENSORD_IN_EACH_TYPE(X, cusolverDn, potrfBatched) \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXpotrf)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXgetrf)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXgeqrf)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnSorgqr)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnDorgqr)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnCungqr)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnZungqr)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXsyevd)       \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXsyevBatched) \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXgeev)        \
  TENSORD_WITH_ITS_QUERY(X, cusolverDnXgesvd)

#define TENSORD_CUBLAS_FUNCTIONS(X)               \
  X(cublasCreate_v2)                              \
  X(cublasDestroy_v2)                             \
  X(cublasSetStream_v2)                           \
  TENSORD_IN_EACH_TYPE(X, cublas, trsm_v2_64)     \
  TENSORD_IN_EACH_TYPE(X, cublas, trsmBatched_64) \
  TENSORD_IN_EACH_TYPE(X, cublas, getrfBatched)

namespace tensord::cuda {

struct SolverApi {
#define TENSORD_POINTER(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TENSORD_CUSOLVER_FUNCTIONS(TENSORD_POINTER)
  TENSORD_CUBLAS_FUNCTIONS(TENSORD_POINTER)
#undef TENSORD_POINTER
  Driver driver;

  static absl::StatusOr<SolverApi> Load() {
    SolverApi api;
    ASSIGN_OR_RETURN(api.driver, Driver::Load());
#define TENSORD_RESOLVE(name) RETURN_IF_ERROR(Resolve(library, #name, api.name));
    ASSIGN_OR_RETURN(void* library,
                     OpenLibrary("cuBLAS", fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR)));
    TENSORD_CUBLAS_FUNCTIONS(TENSORD_RESOLVE)
    ASSIGN_OR_RETURN(library,
                     OpenLibrary("cuSOLVER", fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR)));
    TENSORD_CUSOLVER_FUNCTIONS(TENSORD_RESOLVE)
#undef TENSORD_RESOLVE
    return api;
  }
};

inline absl::Status Checked(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return absl::OkStatus();
  return Error(status == CUSOLVER_STATUS_ALLOC_FAILED ? Reason::kOutOfMemory : Reason::kUnspecified,
               "cuSOLVER failed with status {}", static_cast<int>(status));
}

inline absl::Status Checked(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Error(status == CUBLAS_STATUS_ALLOC_FAILED ? Reason::kOutOfMemory : Reason::kUnspecified,
               "cuBLAS failed with status {}", static_cast<int>(status));
}

}  // namespace tensord::cuda
