#include "kernels/cuda/stream.h"

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "kernels/core/errors.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {
namespace {

// A launch cannot be taken back, so only about a millisecond's worth is queued ahead of a check for
// a stop: this many elements, with each launch counted as at least its overhead.
constexpr int64_t kElementsPerWait = int64_t{1} << 28;
constexpr int64_t kElementsPerLaunch = kElementsPerWait / 32;

CUdeviceptr AddressOf(const Buffer& buffer) { return reinterpret_cast<CUdeviceptr>(buffer.data()); }

// How many elements a map would get through in the kernel's time.
int64_t ElementsOf(const Kernel& kernel) {
  constexpr int64_t kProductsPerElement = 16;
  int64_t most = 0;
  for (const Stage& stage : kernel.stages) {
    const int64_t count = TakesAProgram(stage.primitive)
                              ? stage.program.count
                              : ElementCount(stage.operands[0].layout.shape);
    const bool multiplies = std::holds_alternative<Matmul>(stage.primitive);
    most = std::max(most, multiplies
                              ? count * stage.operands[1].layout.shape.back() / kProductsPerElement
                              : count);
  }
  return most;
}

class CudaStream final : public Stream {
 public:
  CudaStream(Context& context, const Context::Queue& queue, int memory, std::stop_token stop,
             AccountPtr account)
      : context_(context),
        driver_(context.driver()),
        queue_(queue),
        memory_(memory),
        stop_(std::move(stop)),
        account_(std::move(account)) {}

  ~CudaStream() override {
    if (!in_use_.empty() || queued_elements_ > 0) Wait().IgnoreError();
    context_.ReturnQueue(queue_);
  }

  absl::StatusOr<BufferPtr> Allocate(size_t size) override {
    RETURN_IF_ERROR(account_->Charge(memory_, size));
    CUdeviceptr address = 0;
    if (const CUresult result = driver_.cuMemAllocAsync(&address, size, queue_.stream)) {
      account_->Refund(memory_, size);
      return driver_.Check(result, fmt::format("allocating {} on the GPU", FormatBytes(size)));
    }
    allocated_.insert(address);
    // Freed in this stream's order, so after all work that was queued on it.
    auto release = [&context = context_, account = account_, memory = memory_,
                    stream = queue_.stream, address, size] {
      context.MakeCurrent();
      context.driver().cuMemFreeAsync(address, stream);
      account->Refund(memory, size);
    };
    return std::make_shared<Buffer>(BitCast<void*>(address), size, Buffer::Place::kDevice, release);
  }

  absl::Status Copy(BufferPtr from, BufferPtr to) override {
    RETURN_IF_ERROR(CheckNotStopped(stop_));
    if (from->on_host()) {
      in_use_.push_back(from);
      return driver_.Check(
          driver_.cuMemcpyHtoDAsync(AddressOf(*to), from->data(), to->size(), queue_.stream),
          "copying to the GPU");
    }
    in_use_.insert(in_use_.end(), {from, to});
    return driver_.Check(
        driver_.cuMemcpyDtoHAsync(to->data(), AddressOf(*from), to->size(), queue_.stream),
        "copying from the GPU");
  }

  // Another stream's buffer would be freed in that stream's order, which does not wait for this.
  void Drop(BufferPtr buffer) override {
    if (buffer->on_host() || allocated_.contains(AddressOf(*buffer))) return;
    in_use_.push_back(std::move(buffer));
  }

  absl::Status Prepare(std::span<const Upcoming> kernels) override {
    if (kernels.size() < 2) return absl::OkStatus();  // Run would only repeat the work.
    // The source does not depend on where in the GPU's memory a buffer is.
    const Buffer on_device(BitCast<void*>(CUdeviceptr{1} << 48), 0, Buffer::Place::kDevice, [] {});
    std::vector<std::string> sources;
    for (auto [kernel, inputs] : kernels) {
      if (Blas::Serves(kernel->stages.front())) continue;
      std::ranges::replace(inputs, nullptr, &on_device);
      sources.push_back(Generate(*kernel, inputs, on_device).source);
    }
    return context_.kernels().Get(std::move(sources), stop_).status();
  }

  absl::Status Run(const Kernel& kernel, std::span<const Buffer* const> inputs,
                   Buffer& output) override {
    const Stage& stage = kernel.stages.front();
    if (queued_elements_ >= kElementsPerWait) RETURN_IF_ERROR(Wait());
    queued_elements_ += std::max(ElementsOf(kernel), kElementsPerLaunch);
    RETURN_IF_ERROR(CheckNotStopped(stop_));
    if (Blas::Serves(stage)) {
      return Timed(
          [&] { return context_.blas().Multiply(stage, inputs, output, queue_.stream, stop_); });
    }
    Launch launch = Generate(kernel, inputs, output);
    if (launch.blocks > INT32_MAX)
      return Error(Reason::kLimit, "the work is too large for one launch");
    ASSIGN_OR_RETURN(const auto loaded, context_.kernels().Get({std::move(launch.source)}, stop_));
    const KernelCache::Kernel& function = loaded.front();
    in_use_.push_back(function);
    std::vector<void*> arguments;
    for (std::string& argument : launch.arguments) arguments.push_back(argument.data());
    return Timed([&] {
      return driver_.Check(
          driver_.cuLaunchKernel(function.get(), launch.blocks, 1, 1, kBlockThreads, 1, 1, 0,
                                 queue_.stream, arguments.data(), nullptr),
          "launching a kernel");
    });
  }

  void Commit() override { stop_ = {}; }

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
  absl::Status Timed(absl::FunctionRef<absl::Status()> launch) {
    const auto record = [&](CUevent event) {
      return driver_.Check(driver_.cuEventRecord(event, queue_.stream), "launching a kernel");
    };
    if (launches_++ == 0) RETURN_IF_ERROR(record(queue_.start));
    absl::Status launched = launch();
    // Even after a failure, since cuBLAS does not tell a lost GPU from its other errors.
    RETURN_IF_ERROR(record(queue_.end));
    return launched;
  }

  absl::Status Wait() {
    const CUresult result = context_.Wait(queue_.stream);
    in_use_.clear();
    queued_elements_ = 0;
    return driver_.Check(result, "waiting for the GPU");
  }

  Context& context_;
  const Driver& driver_;
  Context::Queue queue_;
  int memory_;
  std::stop_token stop_;
  AccountPtr account_;
  std::unordered_set<CUdeviceptr> allocated_;
  // The kernels, host buffers and other streams' buffers that queued work refers to.
  std::vector<std::shared_ptr<const void>> in_use_;
  int64_t launches_ = 0;
  int64_t queued_elements_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> OpenStream(Context& context, int memory,
                                                   std::stop_token stop, AccountPtr account) {
  RETURN_IF_ERROR(context.driver().Check(context.MakeCurrent(), "choosing the GPU"));
  ASSIGN_OR_RETURN(const Context::Queue queue, context.TakeQueue());
  return std::make_unique<CudaStream>(context, queue, memory, std::move(stop), std::move(account));
}

}  // namespace tensord::cuda
