#include "kernels/cuda/context.h"

#include <limits>

#include "kernels/core/errors.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/compiler.h"

namespace tensord::cuda {
namespace {

constexpr size_t kCachedKernels = 2048;

}  // namespace

Context::Context(const Driver& driver, const Nvrtc& nvrtc, CUdevice device, int architecture,
                 CUcontext context)
    : driver_(driver),
      nvrtc_(nvrtc),
      device_(device),
      architecture_(architecture),
      context_(context),
      kernels_(std::make_unique<LruCache<CachedKernel>>(kCachedKernels)) {}

absl::StatusOr<std::unique_ptr<Context>> Context::Create(const Driver& driver, const Nvrtc& nvrtc,
                                                         CUdevice device, int architecture) {
  const auto check = [&](CUresult result) { return driver.Check(result, "opening the GPU"); };
  CUcontext primary = nullptr;
  RETURN_IF_ERROR(check(driver.cuDevicePrimaryCtxRetain(&primary, device)));
  std::unique_ptr<Context> context(new Context(driver, nvrtc, device, architecture, primary));
  RETURN_IF_ERROR(check(context->MakeCurrent()));
  RETURN_IF_ERROR(check(driver.cuDeviceGetDefaultMemPool(&context->pool_, device)));
  // By default the pool gives its memory back at every wait. Keep it until Trim.
  cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
  RETURN_IF_ERROR(check(
      driver.cuMemPoolSetAttribute(context->pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep)));
  return context;
}

Context::~Context() {
  MakeCurrent();
  blas_.reset();
  kernels_.reset();
  driver_.cuDevicePrimaryCtxRelease(device_);
}

absl::StatusOr<Context::Kernel> Context::KernelFor(const std::string& source) {
  std::shared_ptr<CachedKernel> cached = kernels_->Find(source);
  if (cached == nullptr) cached = kernels_->Insert(source, std::make_shared<CachedKernel>(), 1);
  const std::lock_guard lock(cached->mutex);
  if (cached->kernel == nullptr) {
    ASSIGN_OR_RETURN(cached->kernel, Load(source));
  }
  return cached->kernel;
}

absl::StatusOr<Context::Kernel> Context::Load(const std::string& source) {
  const auto check = [&](CUresult result) { return driver_.Check(result, "loading a kernel"); };
  ASSIGN_OR_RETURN(const std::string cubin, Compile(nvrtc_, source, architecture_));
  CUmodule module = nullptr;
  RETURN_IF_ERROR(check(driver_.cuModuleLoadData(&module, cubin.data())));
  const std::shared_ptr<CUmod_st> owner(module, [this](CUmodule loaded) {
    MakeCurrent();
    driver_.cuModuleUnload(loaded);
  });
  CUfunction function = nullptr;
  RETURN_IF_ERROR(check(driver_.cuModuleGetFunction(&function, module, kKernelName)));
  return Kernel(owner, function);
}

absl::StatusOr<Context::Queue> Context::TakeQueue() {
  Queue queue;
  if (const std::lock_guard lock(mutex_); !idle_queues_.empty()) {
    queue = idle_queues_.back();
    idle_queues_.pop_back();
    return queue;
  }
  const auto check = [&](CUresult result) { return driver_.Check(result, "creating a stream"); };
  RETURN_IF_ERROR(check(driver_.cuStreamCreate(&queue.stream, CU_STREAM_NON_BLOCKING)));
  RETURN_IF_ERROR(check(driver_.cuEventCreate(&queue.start, CU_EVENT_DEFAULT)));
  RETURN_IF_ERROR(check(driver_.cuEventCreate(&queue.end, CU_EVENT_DEFAULT)));
  return queue;
}

void Context::ReturnQueue(const Queue& queue) {
  const std::lock_guard lock(mutex_);
  idle_queues_.push_back(queue);
}

void Context::Trim() {
  MakeCurrent();
  // The pool counts a block as free only once a wait has seen its stream pass the free.
  const std::lock_guard lock(mutex_);
  for (const Queue& queue : idle_queues_) driver_.cuStreamSynchronize(queue.stream);
  driver_.cuMemPoolTrimTo(pool_, 0);
}

}  // namespace tensord::cuda
