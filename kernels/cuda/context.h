// A GPU that is in use: its CUDA context, with the kernels and streams made in it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/lru_cache.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/blas.h"

namespace tensord::cuda {

// Thread-safe. A thread calls MakeCurrent before it calls the driver.
class Context {
 public:
  // A stream, and the events that time its kernels. The context owns all three.
  struct Queue {
    CUstream stream = nullptr;
    CUevent start = nullptr;
    CUevent end = nullptr;
  };

  // Stays loaded while anyone holds it, so hold it until its launches have run.
  using Kernel = std::shared_ptr<CUfunc_st>;

  static absl::StatusOr<std::unique_ptr<Context>> Create(const Driver& driver, const Nvrtc& nvrtc,
                                                         CUdevice device, int architecture);
  ~Context();

  const Driver& driver() const { return driver_; }
  CUresult MakeCurrent() const { return driver_.cuCtxSetCurrent(context_); }

  // Compiles each source once, and makes no other source wait for it.
  absl::StatusOr<Kernel> KernelFor(const std::string& source);

  Blas& blas() const { return *blas_; }

  absl::StatusOr<Queue> TakeQueue();
  void ReturnQueue(const Queue& queue);

  // Gives the memory pool's unused blocks back to the GPU.
  void Trim();

 private:
  struct CachedKernel {
    std::mutex mutex;
    Kernel kernel;
  };

  Context(const Driver& driver, const Nvrtc& nvrtc, CUdevice device, int architecture,
          CUcontext context);
  absl::StatusOr<Kernel> Load(const std::string& source);

  const Driver& driver_;
  const Nvrtc& nvrtc_;
  CUdevice device_;
  int architecture_;
  CUcontext context_;
  CUmemoryPool pool_ = nullptr;
  // By source. The architecture, the options and NVRTC itself are the same for all of one context.
  std::unique_ptr<LruCache<CachedKernel>> kernels_;
  std::unique_ptr<Blas> blas_ = std::make_unique<Blas>();
  std::mutex mutex_;
  std::vector<Queue> idle_queues_;
};

}  // namespace tensord::cuda
