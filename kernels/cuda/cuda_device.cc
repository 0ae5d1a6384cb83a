#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "kernels/core/errors.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/stream.h"
#include "kernels/cuda/tile_kernels.h"

namespace tensord::cuda {
namespace {

struct Gpu {
  int ordinal = 0;
  CUdevice handle = 0;
  std::string model;
  int architecture = 0;
  size_t memory = 0;
};

absl::StatusOr<Gpu> Inspect(const Driver& driver, int ordinal) {
  const auto check = [&](CUresult result) { return driver.Check(result, "inspecting a GPU"); };
  Gpu gpu{.ordinal = ordinal};
  std::array<char, 256> model{};
  int major = 0;
  int minor = 0;
  RETURN_IF_ERROR(check(driver.cuDeviceGet(&gpu.handle, ordinal)));
  RETURN_IF_ERROR(check(driver.cuDeviceGetName(model.data(), model.size(), gpu.handle)));
  RETURN_IF_ERROR(check(driver.cuDeviceTotalMem(&gpu.memory, gpu.handle)));
  RETURN_IF_ERROR(check(driver.cuDeviceGetAttribute(
      &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.handle)));
  RETURN_IF_ERROR(check(driver.cuDeviceGetAttribute(
      &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.handle)));
  gpu.model = model.data();
  gpu.architecture = 10 * major + minor;
  return gpu;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const Driver& driver, const Nvrtc& nvrtc, Gpu gpu, size_t memory_limit,
             size_t host_limit)
      : driver_(driver),
        nvrtc_(nvrtc),
        gpu_(std::move(gpu)),
        // The context and the loaded kernels need some of it.
        memory_limit_(std::min(memory_limit, gpu_.memory / 16 * 15)),
        pinned_(host_limit, {[this](size_t size) { return Pin(size); },
                             [this](void* data, size_t /*size*/) { Unpin(data); }}) {}

  std::string name() const override { return fmt::format("cuda:{}", gpu_.ordinal); }
  std::string description() const override {
    return fmt::format("{}, sm_{}", gpu_.model, gpu_.architecture);
  }
  int memory() const override { return 1 + gpu_.ordinal; }
  size_t memory_limit() const override { return memory_limit_; }
  int64_t sorted_at_once() const override { return kSortedAtOnce; }

  absl::StatusOr<BufferPtr> AllocateHost(size_t size, const AccountPtr& account) override {
    return pinned_.Allocate(size, account);
  }

  absl::StatusOr<std::unique_ptr<Stream>> OpenStream(std::stop_token stop,
                                                     AccountPtr account) override {
    ASSIGN_OR_RETURN(Context * context, OpenContext());
    return cuda::OpenStream(*context, memory(), std::move(stop), std::move(account));
  }

  void Trim() override {
    pinned_.Trim();
    const std::lock_guard lock(mutex_);
    if (context_ != nullptr) context_->Trim();
  }

 private:
  // At first use: a context takes hundreds of megabytes from a GPU that others may want.
  absl::StatusOr<Context*> OpenContext() {
    const std::lock_guard lock(mutex_);
    if (context_ == nullptr) {
      ASSIGN_OR_RETURN(context_, Context::Create(driver_, nvrtc_, gpu_.handle, gpu_.architecture));
    }
    return context_.get();
  }

  absl::StatusOr<void*> Pin(size_t size) {
    ASSIGN_OR_RETURN(const Context* context, OpenContext());
    void* data = nullptr;
    context->MakeCurrent();
    RETURN_IF_ERROR(driver_.Check(driver_.cuMemHostAlloc(&data, size, 0),
                                  fmt::format("pinning {} of host memory", FormatBytes(size))));
    return data;
  }

  void Unpin(void* data) {
    context_->MakeCurrent();
    driver_.cuMemFreeHost(data);
  }

  Driver driver_;
  Nvrtc nvrtc_;
  Gpu gpu_;
  size_t memory_limit_;
  std::mutex mutex_;
  std::unique_ptr<Context> context_;
  BufferPool pinned_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t memory_limit,
                                                                 size_t host_limit) {
  ASSIGN_OR_RETURN(const Driver driver, Driver::Load());
  int count = 0;
  RETURN_IF_ERROR(driver.Check(driver.cuInit(0), "starting the NVIDIA driver"));
  RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetCount(&count), "counting GPUs"));
  if (count == 0) return Error(Reason::kDeviceNotFound, "the NVIDIA driver sees no GPU");
  ASSIGN_OR_RETURN(const Nvrtc nvrtc, Nvrtc::Load());
  std::vector<std::unique_ptr<Device>> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    ASSIGN_OR_RETURN(Gpu gpu, Inspect(driver, ordinal));
    devices.push_back(
        std::make_unique<CudaDevice>(driver, nvrtc, std::move(gpu), memory_limit, host_limit));
  }
  return devices;
}

}  // namespace tensord::cuda
