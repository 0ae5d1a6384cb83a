// The emulator's libcusolver: the routines that tensord calls, with the rules that cuSOLVER
// documents for their arguments. Each fills its workspaces, and spoils what it is allowed to. An
// iteration ends the process if it is given a matrix that is not finite, on which a real one may
// hang.
//
//   EMULATOR_DIVERGES_AT    The iteration, counted from 1, that fails to converge.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>

#include <cusolverDn.h>

#include "tests/support/emulator/hooks.h"
#include "tests/support/emulator/numbers.h"

using namespace emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-macro-parentheses)
struct cusolverDnContext {
  CUstream stream = nullptr;
};

struct cusolverDnParams {};

using Int = const int*;
using Text = const char*;

extern "C" {
void zpotrf2_(Text, Int, Number*, Int, int*, size_t);
void zgeqr2_(Int, Int, Number*, Int, Number*, Number*, int*);
void zung2r_(Int, Int, Int, Number*, Int, const Number*, Number*, int*);
void zheev_(Text, Text, Int, Number*, Int, double*, Number*, Int, double*, int*, size_t, size_t);
void zgesvd_(Text, Text, Int, Int, Number*, Int, double*, Number*, Int, Number*, Int, Number*, Int,
             double*, int*, size_t, size_t);
void zgeev_(Text, Text, Int, Number*, Int, Number*, Number*, Int, Number*, Int, Number*, Int,
            double*, int*, size_t, size_t);
void dgeev_(Text, Text, Int, double*, Int, double*, double*, double*, Int, double*, Int, double*,
            Int, int*, size_t, size_t);
}

namespace {

using Handle = cusolverDnHandle_t;
using Params = cusolverDnParams_t;
using Status = cusolverStatus_t;
using Type = cudaDataType;

constexpr size_t kDeviceBytes = 400;
constexpr size_t kHostBytes = 24;

Type PartOf(Type type) {
  return type == CUDA_R_32F || type == CUDA_C_32F ? CUDA_R_32F : CUDA_R_64F;
}

Status Sizes(size_t* on_device, size_t* on_host) {
  *on_device = kDeviceBytes;
  *on_host = kHostBytes;
  return CUSOLVER_STATUS_SUCCESS;
}

Status Queued(Handle handle, bool is_valid, std::function<void()> work) {
  if (!is_valid) return CUSOLVER_STATUS_INVALID_VALUE;
  return Enqueue(handle->stream, std::move(work)) ? CUSOLVER_STATUS_SUCCESS
                                                  : CUSOLVER_STATUS_EXECUTION_FAILED;
}

// The last arguments of each routine of the generic interface.
#define WORKSPACES void *device, size_t device_bytes, void *host, size_t host_bytes, int *info
#define SIZES size_t *on_device, size_t *on_host

Status Generic(Handle handle, bool is_valid, WORKSPACES, std::function<int()> work) {
  return Queued(handle, is_valid && device_bytes >= kDeviceBytes && host_bytes >= kHostBytes,
                [=, work = std::move(work)] {
                  std::memset(device, -1, device_bytes);
                  std::memset(host, -1, host_bytes);
                  *info = work();
                });
}

// What an iteration on `a` needs.
struct Iteration {
  explicit Iteration(const Copy& a) : size(8 * (a.m + a.n)), work(size), real_work(size) {
    if (std::ranges::all_of(a, [](Number z) { return std::isfinite(std::abs(z)); })) return;
    std::fputs("CUDA emulator: broken rule: an iteration is given a finite matrix\n", stderr);
    std::abort();
  }

  int Outcome() const {
    static std::atomic<size_t> count = 0;
    return ++count == Setting("EMULATOR_DIVERGES_AT", 0) ? 1 : info;
  }

  int size;
  std::vector<Number> work;
  std::vector<double> real_work;
  int info = 0;
};

void WriteAll(void* to, Type type, int64_t first, const std::vector<double>& values) {
  for (const double value : values) Write(to, type, first++, value);
}

int Potrf(Copy a, cublasFillMode_t fill) {
  int info = 0;
  zpotrf2_(LetterOf(fill), &a.n, a.data(), &a.n, &info, 1);
  for (int j = 0; j < a.n; ++j) {
    for (int i = 0; i < j; ++i) a[fill == CUBLAS_FILL_MODE_LOWER ? j * a.n + i : i * a.n + j] = NAN;
  }
  a.Store();
  return info;
}

// Of the matrix `index` of a batch.
int Syev(cusolverEigMode_t job, cublasFillMode_t fill, int n, Type type, void* matrices, int lda,
         void* w, int64_t index) {
  size_t element = 0;
  Visit(type, [&](auto x) { element = sizeof x; });
  Copy a(static_cast<char*>(matrices) + index * n * lda * element, type, n, n, lda);
  Iteration it(a);
  std::vector<double> values(n);
  zheev_(job == CUSOLVER_EIG_MODE_VECTOR ? "V" : "N", LetterOf(fill), &a.n, a.data(), &a.n,
         values.data(), it.work.data(), &it.size, it.real_work.data(), &it.info, 1, 1);
  a.Store();
  WriteAll(w, PartOf(type), index * n, values);
  return it.Outcome();
}

Status Orgqr(Handle handle, int m, int n, int k, Type type, void* matrix, int lda, const void* tau,
             void* work, int size, int* info) {
  return Queued(handle, m >= n && n >= k && lda >= m && size >= n, [=] {
    Copy a(matrix, type, m, n, lda);
    Copy room(work, type, size, 1, size);
    zung2r_(&m, &n, &k, a.data(), &m, Copy(const_cast<void*>(tau), type, k, 1, k).data(),
            room.data(), info);
    a.Store();
    room.Store();
  });
}

}  // namespace

Status cusolverDnCreate(Handle* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnDestroy(Handle handle) {
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnSetStream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnCreateParams(Params* params) {
  *params = new cusolverDnParams;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnDestroyParams(Params params) {
  delete params;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnXpotrf_bufferSize(Handle, Params, cublasFillMode_t, int64_t, Type, const void*,
                                   int64_t, Type, SIZES) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXpotrf(Handle handle, Params, cublasFillMode_t fill, int64_t n, Type type, void* a,
                        int64_t lda, Type compute, WORKSPACES) {
  return Generic(handle, lda >= n && compute == type, device, device_bytes, host, host_bytes, info,
                 [=] {
                   return Potrf({a, type, n, n, lda}, fill);
                 });
}

Status cusolverDnXgetrf_bufferSize(Handle, Params, int64_t, int64_t, Type, const void*, int64_t,
                                   Type, SIZES) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXgetrf(Handle handle, Params, int64_t m, int64_t n, Type type, void* a,
                        int64_t lda, int64_t* pivots, Type compute, WORKSPACES) {
  return Generic(handle, lda >= m && compute == type, device, device_bytes, host, host_bytes, info,
                 [=] {
                   return Getrf({a, type, m, n, lda}, pivots);
                 });
}

Status cusolverDnXgeqrf_bufferSize(Handle, Params, int64_t, int64_t, Type, const void*, int64_t,
                                   Type, const void*, Type, SIZES) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXgeqrf(Handle handle, Params, int64_t m, int64_t n, Type type, void* matrix,
                        int64_t lda, Type of_tau, void* scales, Type compute, WORKSPACES) {
  const bool is_valid = lda >= m && of_tau == type && compute == type;
  return Generic(handle, is_valid, device, device_bytes, host, host_bytes, info, [=] {
    Copy a(matrix, type, m, n, lda);
    Copy tau(scales, type, std::min(m, n), 1, 0);
    int outcome = 0;
    zgeqr2_(&a.m, &a.n, a.data(), &a.m, tau.data(), std::vector<Number>(n).data(), &outcome);
    a.Store();
    tau.Store();
    return outcome;
  });
}

Status cusolverDnXsyevd_bufferSize(Handle, Params, cusolverEigMode_t, cublasFillMode_t, int64_t,
                                   Type, const void*, int64_t, Type, const void*, Type, SIZES) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXsyevBatched_bufferSize(Handle, Params, cusolverEigMode_t, cublasFillMode_t,
                                         int64_t, Type, const void*, int64_t, Type, const void*,
                                         Type, SIZES, int64_t) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXsyevBatched(Handle handle, Params, cusolverEigMode_t job, cublasFillMode_t fill,
                              int64_t n, Type type, void* a, int64_t lda, Type of_w, void* w,
                              Type compute, WORKSPACES, int64_t batch) {
  const bool is_valid =
      lda >= n && of_w == PartOf(type) && compute == type && n * lda * batch <= INT32_MAX;
  return Generic(handle, is_valid, device, device_bytes, host, host_bytes, info, [=] {
    for (int64_t i = 0; i < batch; ++i) info[i] = Syev(job, fill, n, type, a, lda, w, i);
    return *info;
  });
}

Status cusolverDnXsyevd(Handle handle, Params params, cusolverEigMode_t job, cublasFillMode_t fill,
                        int64_t n, Type type, void* a, int64_t lda, Type of_w, void* w,
                        Type compute, WORKSPACES) {
  return cusolverDnXsyevBatched(handle, params, job, fill, n, type, a, lda, of_w, w, compute,
                                device, device_bytes, host, host_bytes, info, 1);
}

Status cusolverDnXgesvd_bufferSize(Handle, Params, signed char, signed char, int64_t, int64_t, Type,
                                   const void*, int64_t, Type, const void*, Type, const void*,
                                   int64_t, Type, const void*, int64_t, Type, SIZES) {
  return Sizes(on_device, on_host);
}

Status cusolverDnXgesvd(Handle handle, Params, signed char job_u, signed char job_vt, int64_t m,
                        int64_t n, Type type, void* matrix, int64_t lda, Type of_s, void* s,
                        Type of_u, void* left, int64_t ldu, Type of_vt, void* right, int64_t ldvt,
                        Type compute, WORKSPACES) {
  const bool is_valid = m >= n && lda >= m && ldu >= m && ldvt >= n && of_s == PartOf(type) &&
                        of_u == type && of_vt == type && compute == type;
  return Generic(handle, is_valid, device, device_bytes, host, host_bytes, info, [=] {
    Copy a(matrix, type, m, n, lda);
    Copy u(left, type, m, job_u == 'A' ? m : job_u == 'S' ? n : 0, ldu);
    Copy vt(right, type, n, job_vt == 'N' ? 0 : n, ldvt);
    Iteration it(a);
    std::vector<double> values(n);
    zgesvd_(reinterpret_cast<Text>(&job_u), reinterpret_cast<Text>(&job_vt), &a.m, &a.n, a.data(),
            &a.m, values.data(), u.data(), &a.m, vt.data(), &a.n, it.work.data(), &it.size,
            it.real_work.data(), &it.info, 1, 1);
    for (const Copy* each : {&a, &u, &vt}) each->Store();
    WriteAll(s, of_s, 0, values);
    return it.Outcome();
  });
}

Status cusolverDnXgeev_bufferSize(Handle, Params, cusolverEigMode_t, cusolverEigMode_t, int64_t,
                                  Type, const void*, int64_t, Type, const void*, Type, const void*,
                                  int64_t, Type, const void*, int64_t, Type, SIZES) {
  return Sizes(on_device, on_host);
}

// With all types alike. The values of a real matrix are then their real parts and the imaginary.
Status cusolverDnXgeev(Handle handle, Params, cusolverEigMode_t job_left, cusolverEigMode_t job,
                       int64_t n, Type type, void* matrix, int64_t lda, Type of_w, void* values,
                       Type of_left, void*, int64_t ldvl, Type of_right, void* right, int64_t ldvr,
                       Type compute, WORKSPACES) {
  const bool is_valid = job_left == CUSOLVER_EIG_MODE_NOVECTOR && lda >= n && ldvl >= 1 &&
                        ldvr >= n && of_w == type && of_left == type && of_right == type &&
                        compute == type;
  return Generic(handle, is_valid, device, device_bytes, host, host_bytes, info, [=] {
    const bool is_real = type == PartOf(type);
    const Text wanted = job == CUSOLVER_EIG_MODE_VECTOR ? "V" : "N";
    Copy a(matrix, type, n, n, lda);
    Copy w(values, type, n, is_real ? 2 : 1, n);
    Copy v(right, type, n, *wanted == 'V' ? n : 0, ldvr);
    Iteration it(a);
    if (is_real) {
      std::vector<double> real(a.size()), parts(w.size()), vectors(v.size());  // NOLINT
      std::ranges::transform(a, real.begin(), [](Number z) { return z.real(); });
      dgeev_("N", wanted, &a.n, real.data(), &a.n, parts.data(), &parts[n], nullptr, &a.n,
             vectors.data(), &a.n, it.real_work.data(), &it.size, &it.info, 1, 1);
      std::ranges::copy(parts, w.begin());
      std::ranges::copy(vectors, v.begin());
    } else {
      zgeev_("N", wanted, &a.n, a.data(), &a.n, w.data(), nullptr, &a.n, v.data(), &a.n,
             it.work.data(), &it.size, it.real_work.data(), &it.info, 1, 1);
    }
    std::ranges::fill(a, NAN);
    for (const Copy* each : {&a, &w, &v}) each->Store();
    return it.Outcome();
  });
}

#define POTRF_BATCHED(Prefix, T, type)                                                        \
  Status cusolverDn##Prefix##potrfBatched(Handle handle, cublasFillMode_t fill, int n, T** a, \
                                          int lda, int* infos, int batch) {                   \
    return Queued(handle, lda >= n, [=] {                                                     \
      for (int i = 0; i < batch; ++i) infos[i] = Potrf({a[i], type, n, n, lda}, fill);        \
    });                                                                                       \
  }
FOR_EACH_TYPE(POTRF_BATCHED)

#define ORGQR(name, T, type)                                                                      \
  Status name##_bufferSize(Handle, int, int n, int, const T*, int, const T*, int* size) {         \
    *size = 32 * n;                                                                               \
    return CUSOLVER_STATUS_SUCCESS;                                                               \
  }                                                                                               \
  Status name(Handle handle, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size, \
              int* info) {                                                                        \
    return Orgqr(handle, m, n, k, type, a, lda, tau, work, size, info);                           \
  }
ORGQR(cusolverDnSorgqr, float, CUDA_R_32F)
ORGQR(cusolverDnDorgqr, double, CUDA_R_64F)
ORGQR(cusolverDnCungqr, cuComplex, CUDA_C_32F)
ORGQR(cusolverDnZungqr, cuDoubleComplex, CUDA_C_64F)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-macro-parentheses)
