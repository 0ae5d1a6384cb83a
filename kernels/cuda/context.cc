#include "kernels/cuda/context.h"

#include <chrono>
#include <limits>

#include "kernels/core/errors.h"

namespace tensord::cuda {
namespace {

// Most waits are over by then, and to sleep and be woken would lengthen them by much.
constexpr std::chrono::microseconds kPollingTime(200);

}  // namespace

Context::Context(const Driver& driver, CUdevice device, CUcontext context,
                 const Toolchain& toolchain)
    : driver_(driver),
      device_(device),
      context_(context),
      kernels_(std::make_unique<KernelCache>(driver, context, toolchain)) {}

absl::StatusOr<std::unique_ptr<Context>> Context::Create(const Driver& driver, CUdevice device,
                                                         const Toolchain& toolchain) {
  const auto check = [&](CUresult result) { return driver.Check(result, "opening the GPU"); };
  // By default every wait of the driver's spins.
  RETURN_IF_ERROR(check(driver.cuDevicePrimaryCtxSetFlags(device, CU_CTX_SCHED_BLOCKING_SYNC)));
  CUcontext primary = nullptr;
  RETURN_IF_ERROR(check(driver.cuDevicePrimaryCtxRetain(&primary, device)));
  std::unique_ptr<Context> context(new Context(driver, device, primary, toolchain));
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
  libraries_.reset();
  kernels_.reset();
  driver_.cuDevicePrimaryCtxRelease(device_);
}

absl::StatusOr<Context::Queue> Context::TakeQueue() {
  Queue queue;
  if (const Lock lock(mutex_); !idle_queues_.empty()) {
    queue = idle_queues_.back();
    idle_queues_.pop_back();
    return queue;
  }
  const auto check = [&](CUresult result) { return driver_.Check(result, "creating a stream"); };
  RETURN_IF_ERROR(check(driver_.cuStreamCreate(&queue.stream, CU_STREAM_NON_BLOCKING)));
  RETURN_IF_ERROR(check(driver_.cuEventCreate(&queue.start, CU_EVENT_DEFAULT)));
  RETURN_IF_ERROR(check(driver_.cuEventCreate(&queue.end, CU_EVENT_DEFAULT)));
  RETURN_IF_ERROR(
      check(driver_.cuEventCreate(&queue.mark, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)));
  return queue;
}

void Context::ReturnQueue(const Queue& queue) {
  const Lock lock(mutex_);
  idle_queues_.push_back(queue);
}

CUresult Context::Wait(CUstream stream) const {
  const auto end = std::chrono::steady_clock::now() + kPollingTime;
  while (driver_.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY &&
         std::chrono::steady_clock::now() < end) {
  }
  return driver_.cuStreamSynchronize(stream);
}

void Context::Trim() {
  MakeCurrent();
  Lock lock(mutex_);
  const std::vector<Queue> idle = idle_queues_;
  lock.unlock();
  // The pool counts a block as free only once a wait has seen its stream pass the free.
  for (const Queue& queue : idle) driver_.cuStreamSynchronize(queue.stream);
  driver_.cuMemPoolTrimTo(pool_, 0);
}

}  // namespace tensord::cuda
