// The emulator's libcufft: transforms along one axis, by their definition. It takes each liberty
// that cuFFT documents: it overwrites its work area and the spectrum of a real signal, and gives
// NaN for such a spectrum unless the terms that must be real are.
//
//   EMULATOR_PLAN_LOG   A file that gets a line as each plan is "made" and "destroyed".
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numbers>
#include <vector>

#include <cuda.h>
#include <cufftXt.h>

#include "tests/support/emulator/hooks.h"

namespace {

using Number = std::complex<long double>;

constexpr size_t kWorkBytes = 1000;

struct Side {
  int64_t stride;
  int64_t distance;
};

struct Plan {
  bool allocates = true;
  cufftType type{};
  int64_t length = 0;
  int64_t batch = 0;
  Side in{};
  Side out{};
  CUstream stream = nullptr;
  void* work = nullptr;
  // Each transform that is queued has a copy.
  std::shared_ptr<int> tables = std::make_shared<int>();

  bool takes_reals() const { return type == CUFFT_R2C || type == CUFFT_D2Z; }
  bool gives_reals() const { return type == CUFFT_C2R || type == CUFFT_Z2D; }
  bool is_wide() const { return type == CUFFT_Z2Z || type == CUFFT_D2Z || type == CUFFT_Z2D; }
};

std::mutex mutex;
std::map<cufftHandle, Plan> plans;
cufftHandle last_handle = 0;

template <class T>
std::vector<Number> ReadLine(const Plan& plan, T* in, int64_t line) {
  const int64_t n = plan.length;
  std::vector<Number> x(n);
  for (int64_t j = 0; j < (plan.gives_reals() ? n / 2 + 1 : n); ++j) {
    const int64_t at = line * plan.in.distance + j * plan.in.stride;
    x[j] = plan.takes_reals() ? Number(in[at]) : Number(in[2 * at], in[2 * at + 1]);
    if (!plan.gives_reals()) continue;
    in[2 * at] = NAN;
    const int64_t mirror = (n - j) % n;
    x[mirror] = mirror == j && x[j].imag() != 0 ? Number(NAN) : std::conj(x[j]);
  }
  return x;
}

template <class T>
void Transform(const Plan& plan, void* in, void* out, int direction) {
  std::memset(plan.work, 0xff, kWorkBytes);
  const int64_t n = plan.length;
  std::vector<Number> roots(n);
  for (int64_t j = 0; j < n; ++j) {
    roots[j] = std::polar(1.0L, direction * 2 * std::numbers::pi_v<long double> * j / n);
  }
  for (int64_t line = 0; line < plan.batch; ++line) {
    const std::vector<Number> x = ReadLine(plan, static_cast<T*>(in), line);
    for (int64_t k = 0; k < (plan.takes_reals() ? n / 2 + 1 : n); ++k) {
      Number sum = 0;
      for (int64_t j = 0; j < n; ++j) sum += x[j] * roots[j * k % n];
      const int64_t at = line * plan.out.distance + k * plan.out.stride;
      if (plan.gives_reals()) static_cast<T*>(out)[at] = sum.real();
      if (!plan.gives_reals()) static_cast<std::complex<T>*>(out)[at] = std::complex<T>(sum);
    }
  }
}

cufftResult WithPlan(cufftHandle handle, const std::function<cufftResult(Plan&)>& use) {
  const std::lock_guard lock(mutex);
  return plans.contains(handle) ? use(plans[handle]) : CUFFT_INVALID_PLAN;
}

template <class T>
cufftResult Set(cufftHandle handle, T Plan::*field, T value) {
  return WithPlan(handle, [&](Plan& plan) {
    plan.*field = value;
    return CUFFT_SUCCESS;
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cufftResult cufftCreate(cufftHandle* handle) {
  const std::lock_guard lock(mutex);
  plans[*handle = ++last_handle] = {};
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  return WithPlan(handle, [&](Plan& plan) {
    if (plan.tables.use_count() > 1) std::abort();  // Queued work would read freed memory.
    emulator::Note("EMULATOR_PLAN_LOG", "destroyed");
    plans.erase(handle);
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  return Set(handle, &Plan::allocates, allocates != 0);
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  return Set(handle, &Plan::stream, stream);
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* work) {
  return Set(handle, &Plan::work, work);
}

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* n, long long* in_extent,
                                long long in_stride, long long in_distance, long long* out_extent,
                                long long out_stride, long long out_distance, cufftType type,
                                long long batch, size_t* work_bytes) {
  return WithPlan(handle, [&](Plan& plan) {
    // With no extents, cuFFT would ignore the strides. Memory of its own would evade the budget.
    if (rank != 1 || in_extent == nullptr || out_extent == nullptr || plan.allocates) {
      return CUFFT_NOT_SUPPORTED;
    }
    if (plan.length != 0) return CUFFT_INVALID_PLAN;
    if (std::min({*n, batch, in_stride, out_stride, in_distance, out_distance}) < 1) {
      return CUFFT_INVALID_SIZE;
    }
    plan = {false, type, *n, batch, {in_stride, in_distance}, {out_stride, out_distance}};
    *work_bytes = kWorkBytes;
    emulator::Note("EMULATOR_PLAN_LOG", "made");
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftXtExec(cufftHandle handle, void* in, void* out, int direction) {
  return WithPlan(handle, [&](Plan& plan) {
    // Even real numbers must be aligned as complex ones.
    const uintptr_t addresses = reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(out);
    if (addresses % (plan.is_wide() ? 16 : 8) != 0) return CUFFT_INVALID_VALUE;
    if (plan.work == nullptr) return CUFFT_NO_WORKSPACE;
    if (plan.takes_reals()) direction = CUFFT_FORWARD;
    if (plan.gives_reals()) direction = CUFFT_INVERSE;
    using Work = std::function<void()>;
    auto* const work = new Work(
        std::bind(plan.is_wide() ? Transform<double> : Transform<float>, plan, in, out, direction));
    const auto run = [](void* data) { (*std::unique_ptr<Work>(static_cast<Work*>(data)))(); };
    return cuLaunchHostFunc(plan.stream, run, work) == CUDA_SUCCESS ? CUFFT_SUCCESS
                                                                    : CUFFT_EXEC_FAILED;
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
