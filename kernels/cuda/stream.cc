#include "kernels/cuda/stream.h"

#include <utility>
#include <vector>

#include "kernels/core/errors.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {
namespace {

// A launch cannot be taken back, so only this many are queued ahead of a check for a stop.
constexpr int kLaunchesPerWait = 32;

CUdeviceptr AddressOf(const Buffer& buffer) { return reinterpret_cast<CUdeviceptr>(buffer.data()); }

class CudaStream final : public Stream {
 public:
  CudaStream(Context& context, const Context::Queue& queue, MemoryBudget& memory,
             BufferPool& pinned, std::stop_token stop)
      : context_(context),
        driver_(context.driver()),
        queue_(queue),
        memory_(memory),
        pinned_(pinned),
        stop_(std::move(stop)) {}

  ~CudaStream() override {
    if (!in_use_.empty()) Wait().IgnoreError();
    context_.ReturnQueue(queue_);
  }

  absl::StatusOr<BufferPtr> Allocate(size_t size) override {
    RETURN_IF_ERROR(memory_.Reserve(size));
    CUdeviceptr address = 0;
    if (const CUresult result = driver_.cuMemAllocAsync(&address, size, queue_.stream)) {
      memory_.Release(size);
      return driver_.Check(result, fmt::format("allocating {} on the GPU", FormatBytes(size)));
    }
    // Freed in this stream's order, so after all work that was queued on it.
    auto release = [&context = context_, &memory = memory_, stream = queue_.stream, address, size] {
      context.MakeCurrent();
      context.driver().cuMemFreeAsync(address, stream);
      memory.Release(size);
    };
    return std::make_shared<Buffer>(BitCast<void*>(address), size, Buffer::Place::kDevice, release);
  }

  absl::StatusOr<BufferPtr> ToDevice(BufferPtr buffer) override {
    if (!buffer->on_host()) return buffer;
    ASSIGN_OR_RETURN(BufferPtr copy, Allocate(buffer->size()));
    in_use_.push_back(buffer);
    RETURN_IF_ERROR(driver_.Check(
        driver_.cuMemcpyHtoDAsync(AddressOf(*copy), buffer->data(), copy->size(), queue_.stream),
        "copying to the GPU"));
    return copy;
  }

  absl::StatusOr<BufferPtr> ToHost(BufferPtr buffer) override {
    if (buffer->on_host()) return buffer;
    ASSIGN_OR_RETURN(BufferPtr copy, pinned_.Allocate(buffer->size()));
    in_use_.push_back(copy);
    RETURN_IF_ERROR(driver_.Check(
        driver_.cuMemcpyDtoHAsync(copy->data(), AddressOf(*buffer), copy->size(), queue_.stream),
        "copying from the GPU"));
    return copy;
  }

  absl::Status Map(const MapProgram& program, std::span<const Buffer* const> inputs,
                   Buffer& output) override {
    if (launches_ > 0 && launches_ % kLaunchesPerWait == 0) RETURN_IF_ERROR(Wait());
    RETURN_IF_ERROR(CheckNotStopped(stop_));
    Launch launch = GenerateMap(program, inputs, output);
    ASSIGN_OR_RETURN(const Context::Kernel kernel, context_.KernelFor(launch.source));
    in_use_.push_back(kernel);
    std::vector<void*> arguments;
    for (std::string& argument : launch.arguments) arguments.push_back(argument.data());

    const auto check = [&](CUresult result) { return driver_.Check(result, "launching a kernel"); };
    if (launches_++ == 0)
      RETURN_IF_ERROR(check(driver_.cuEventRecord(queue_.start, queue_.stream)));
    RETURN_IF_ERROR(
        check(driver_.cuLaunchKernel(kernel.get(), launch.blocks, 1, 1, kBlockThreads, 1, 1, 0,
                                     queue_.stream, arguments.data(), nullptr)));
    return check(driver_.cuEventRecord(queue_.end, queue_.stream));
  }

  absl::StatusOr<std::chrono::nanoseconds> Finish() override {
    RETURN_IF_ERROR(Wait());
    float milliseconds = 0;
    if (launches_ > 0) {
      RETURN_IF_ERROR(driver_.Check(
          driver_.cuEventElapsedTime(&milliseconds, queue_.start, queue_.end), "timing kernels"));
    }
    return std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
  }

 private:
  absl::Status Wait() {
    const CUresult result = driver_.cuStreamSynchronize(queue_.stream);
    in_use_.clear();
    return driver_.Check(result, "waiting for the GPU");
  }

  Context& context_;
  const Driver& driver_;
  Context::Queue queue_;
  MemoryBudget& memory_;
  BufferPool& pinned_;
  std::stop_token stop_;
  // The kernels and host buffers that queued work refers to.
  std::vector<std::shared_ptr<const void>> in_use_;
  int64_t launches_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> OpenStream(Context& context, MemoryBudget& memory,
                                                   BufferPool& pinned, std::stop_token stop) {
  RETURN_IF_ERROR(context.driver().Check(context.MakeCurrent(), "choosing the GPU"));
  ASSIGN_OR_RETURN(const Context::Queue queue, context.TakeQueue());
  return std::make_unique<CudaStream>(context, queue, memory, pinned, std::move(stop));
}

}  // namespace tensord::cuda
