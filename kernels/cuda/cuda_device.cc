#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/pinned_blocks.h"
#include "kernels/cuda/stream.h"

namespace tensord::cuda {
namespace {

// The memory that a thread takes while it compiles is outside the budget.
constexpr size_t kMostCompilingThreads = 8;

size_t PinnedFloor(size_t host_limit) { return std::min<size_t>(16 << 20, host_limit / 64); }

class CudaDevice final : public Device {
 public:
  CudaDevice(std::string name, int memory, const Driver& driver, Gpu gpu, Toolchain toolchain,
             size_t memory_limit, size_t host_limit)
      : name_(std::move(name)),
        memory_(memory),
        driver_(driver),
        gpu_(std::move(gpu)),
        toolchain_(std::move(toolchain)),
        // The context and the loaded kernels need some of it.
        memory_limit_(std::min(memory_limit, gpu_.memory / 16 * 15)),
        blocks_(PinnedFloor(host_limit), {[this](size_t size) { return Pin(size); },
                                          [this](void* data, size_t /*size*/) { Unpin(data); }}),
        pinned_(host_limit, {[this](size_t size) { return blocks_.Take(size); },
                             [this](void* data, size_t size) { Release(data, size); }}) {}

  std::string name() const override { return name_; }
  std::string description() const override {
    return fmt::format("{}, sm_{}", gpu_.model, gpu_.architecture);
  }
  int memory() const override { return memory_; }
  size_t memory_limit() const override { return memory_limit_; }
  Abilities abilities() const override { return AbilitiesOfAGpu(); }

  std::unique_ptr<const Executable> Prepare(Kernel kernel) override {
    return cuda::Prepare(std::move(kernel));
  }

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
    boost::asio::post(janitor_, [this] {
      if (Context* const context = ContextIfOpen()) context->Trim();
    });
  }

 private:
  // At first use: a context takes hundreds of megabytes from a GPU that others may want.
  absl::StatusOr<Context*> OpenContext() {
    const Lock lock(mutex_);
    if (context_ == nullptr) {
      ASSIGN_OR_RETURN(context_, Context::Create(driver_, gpu_.handle, toolchain_));
    }
    return context_.get();
  }

  Context* ContextIfOpen() {
    const Lock lock(mutex_);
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

  void Release(void* data, size_t size) {
    if (blocks_.Return(data, size)) boost::asio::post(janitor_, [this] { blocks_.FreeSurplus(); });
  }

  void Unpin(void* data) {
    ContextIfOpen()->MakeCurrent();
    driver_.cuMemFreeHost(data);
  }

  std::string name_;
  int memory_;
  Driver driver_;
  Gpu gpu_;
  Toolchain toolchain_;
  size_t memory_limit_;
  Mutex mutex_;
  // Each of these four uses those before it until it is destroyed.
  std::unique_ptr<Context> context_ ABSL_GUARDED_BY(mutex_);
  PinnedBlocks blocks_;
  // Gives memory back, which can wait for the GPU, for threads that must not.
  boost::asio::thread_pool janitor_{1};
  BufferPool pinned_;
};

std::shared_ptr<const DiskCache> OpenCache(const Options& options) {
  const auto cache = DiskCache::Open(options.cache_folder);
  if (!cache.ok()) options.on_no_cache(std::string(cache.status().message()));
  return cache.value_or(nullptr);
}

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t memory_limit,
                                                                 size_t host_limit,
                                                                 const Options& options) {
  ASSIGN_OR_RETURN(const Driver driver, Driver::Load());
  int count = 0;
  RETURN_IF_ERROR(driver.Check(driver.cuInit(0), "starting the NVIDIA driver"));
  RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetCount(&count), "counting GPUs"));
  if (count == 0) return Error(Reason::kDeviceNotFound, "the NVIDIA driver sees no GPU");
  Toolchain toolchain{.threads = std::min(options.threads, kMostCompilingThreads)};
  ASSIGN_OR_RETURN(toolchain.nvrtc, Nvrtc::Load());
  std::vector<std::unique_ptr<Device>> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const std::string name = fmt::format("cuda:{}", ordinal);
    const absl::StatusOr<Gpu> gpu = Inspect(driver, toolchain.nvrtc, ordinal);
    if (!gpu.ok()) {
      options.on_left_out(name, std::string(gpu.status().message()));
      continue;
    }
    if (devices.empty()) toolchain.disk = OpenCache(options);
    toolchain.architecture = gpu->architecture;
    devices.push_back(std::make_unique<CudaDevice>(name, 1 + devices.size(), driver, *gpu,
                                                   toolchain, memory_limit, host_limit));
  }
  if (devices.empty()) return Error(Reason::kDeviceNotFound, "no GPU here can be used");
  return devices;
}

}  // namespace tensord::cuda
