// A GPU that is in use: its CUDA context, with the kernels and streams made in it.
#pragma once

#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/mutex.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/kernel_cache.h"
#include "kernels/cuda/libraries.h"

namespace tensord::cuda {

// Thread-safe. A thread calls MakeCurrent before it calls the driver.
class Context {
 public:
  // A stream and its events, all of which the context owns.
  struct Queue {
    CUstream stream = nullptr;
    // These two time its kernels.
    CUevent start = nullptr;
    CUevent end = nullptr;
    // The host waits for this one, to stay only so far ahead.
    CUevent mark = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Context>> Create(const Driver& driver, CUdevice device,
                                                         const Toolchain& toolchain);
  ~Context();

  const Driver& driver() const { return driver_; }
  CUresult MakeCurrent() const { return driver_.cuCtxSetCurrent(context_); }

  KernelCache& kernels() const { return *kernels_; }
  const Libraries& libraries() const { return *libraries_; }

  absl::StatusOr<Queue> TakeQueue();
  void ReturnQueue(const Queue& queue);

  // For all that is queued on the stream. Only a short wait keeps a core busy.
  CUresult Wait(CUstream stream) const;

  // Gives the memory pool's unused blocks back to the GPU. May wait for it.
  void Trim();

 private:
  Context(const Driver& driver, CUdevice device, CUcontext context, const Toolchain& toolchain);

  const Driver& driver_;
  CUdevice device_;
  CUcontext context_;
  CUmemoryPool pool_ = nullptr;
  std::unique_ptr<KernelCache> kernels_;
  std::unique_ptr<Libraries> libraries_ = std::make_unique<Libraries>();
  Mutex mutex_;
  std::vector<Queue> idle_queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::cuda
