#include "kernels/cuda/stream.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "kernels/core/errors.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/map_kernel.h"

namespace tensord::cuda {
namespace {

// A launch cannot be taken back, so only a few milliseconds' worth is queued ahead of a check for a
// stop: two batches of this much Kernel::Work, with each launch counted as at least its overhead.
constexpr double kWorkPerBatch = 0x1p32;
constexpr double kWorkPerLaunch = kWorkPerBatch / 128;
// A product is not bound by memory, so its operations take less time than others.
constexpr double kProductsPerOperation = 16;
// Some minutes of one thread.
constexpr int64_t kLongestLoop = int64_t{1} << 32;

CUdeviceptr AddressOf(const Buffer& buffer) { return reinterpret_cast<CUdeviceptr>(buffer.data()); }

double WorkOf(const Kernel& kernel) {
  const bool multiplies = std::holds_alternative<Matmul>(kernel.stages.front().primitive);
  return std::max(kernel.Work() / (multiplies ? kProductsPerOperation : 1), kWorkPerLaunch);
}

// It names its code by the source, so that a cached plan keeps nothing loaded on the GPU.
class CudaExecutable final : public Executable {
 public:
  explicit CudaExecutable(Kernel given)
      : Executable(std::move(given)),
        work_(WorkOf(kernel())),
        choice_(Libraries::Choose(kernel().stages.front())) {
    if (choice_.library == nullptr) code_ = Generate(kernel());
  }

  size_t workspace_bytes() const override {
    return code_ ? code_->workspace_bytes : choice_.workspace_bytes;
  }
  size_t Footprint() const override {
    const size_t code = code_ ? code_->source.capacity() + 4 * code_->arguments.capacity() : 0;
    return sizeof *this + kernel().Footprint() + code;
  }

  const Libraries::Choice& choice() const { return choice_; }
  // None if a library does the work.
  const std::optional<Code>& code() const { return code_; }
  double work() const { return work_; }

 private:
  double work_;
  Libraries::Choice choice_;
  std::optional<Code> code_;
};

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
    if (!in_use_.empty() || queued_work_ > 0) Wait().IgnoreError();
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
    RETURN_IF_ERROR(EndTiming());
    if (from->on_host()) {
      in_use_.push_back(from);
      return driver_.Check(
          driver_.cuMemcpyHtoDAsync(AddressOf(*to), from->data(), to->size(), queue_.stream),
          "copying to the GPU");
    }
    in_use_.insert(in_use_.end(), {from, to});
    if (!to->on_host()) {
      return driver_.Check(
          driver_.cuMemcpyDtoDAsync(AddressOf(*to), AddressOf(*from), to->size(), queue_.stream),
          "copying within the GPU");
    }
    return driver_.Check(
        driver_.cuMemcpyDtoHAsync(to->data(), AddressOf(*from), to->size(), queue_.stream),
        "copying from the GPU");
  }

  // Another stream's buffer would be freed in that stream's order, which does not wait for this.
  void Drop(BufferPtr buffer) override {
    if (buffer->on_host() || allocated_.erase(AddressOf(*buffer)) > 0) return;
    in_use_.push_back(std::move(buffer));
  }

  absl::Status Load(std::span<const Executable* const> executables) override {
    std::vector<const Executable*> compiled;
    std::vector<std::string_view> sources;
    for (const Executable* executable : executables) {
      const auto& prepared = static_cast<const CudaExecutable&>(*executable);
      const std::optional<Code>& code = prepared.code();
      if (!code) {
        RETURN_IF_ERROR(context_.libraries()[prepared.choice()].Open(queue_.stream));
        continue;
      }
      if (std::ranges::max(code->blocks) > INT32_MAX || code->longest_loop > kLongestLoop) {
        return Error(Reason::kLimit, "the work is too large for one launch");
      }
      compiled.push_back(executable);
      sources.push_back(code->source);
    }
    ASSIGN_OR_RETURN(auto functions, context_.kernels().Get(sources, stop_));
    loaded_.clear();
    for (size_t i = 0; i < compiled.size(); ++i) loaded_[compiled[i]] = std::move(functions[i]);
    return absl::OkStatus();
  }

  absl::Status Run(const Executable& executable, const Addresses& addresses) override {
    const auto& prepared = static_cast<const CudaExecutable&>(executable);
    if (queued_work_ >= kWorkPerBatch) RETURN_IF_ERROR(EndBatch());
    queued_work_ += prepared.work();
    RETURN_IF_ERROR(CheckNotStopped(stop_));
    if (!std::exchange(has_begun_, true)) RETURN_IF_ERROR(Record(queue_.start));
    has_untimed_kernels_ = true;
    const std::optional<Code>& code = prepared.code();
    if (!code) return RunInLibrary(prepared, addresses);
    const KernelCache::Function& function = loaded_.at(&executable);
    in_use_.push_back(function);
    for (int launch = 0; launch < std::ssize(code->blocks); ++launch) {
      std::string bytes = code->ArgumentsFor(addresses, launch);
      absl::InlinedVector<void*, 16> arguments;
      for (const size_t start : code->starts) arguments.push_back(&bytes[start]);
      RETURN_IF_ERROR(driver_.Check(
          driver_.cuLaunchKernel(function.get(), code->blocks[launch], 1, 1, kBlockThreads, 1, 1, 0,
                                 queue_.stream, arguments.data(), nullptr),
          "launching a kernel"));
    }
    return absl::OkStatus();
  }

  void Commit() override { stop_ = {}; }

  absl::StatusOr<std::chrono::nanoseconds> Finish() override {
    RETURN_IF_ERROR(EndTiming());
    RETURN_IF_ERROR(Wait());
    float milliseconds = 0;
    if (has_begun_) {
      RETURN_IF_ERROR(driver_.Check(
          driver_.cuEventElapsedTime(&milliseconds, queue_.start, queue_.end), "timing kernels"));
    }
    return std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
  }

 private:
  absl::Status RunInLibrary(const CudaExecutable& prepared, const Addresses& addresses) {
    std::vector<BufferPtr> workspaces;
    const auto allocate = [&](size_t bytes) -> absl::StatusOr<std::byte*> {
      ASSIGN_OR_RETURN(BufferPtr buffer, Allocate(bytes));
      return workspaces.emplace_back(std::move(buffer))->data();
    };
    absl::Status status = context_.libraries()[prepared.choice()].Run(
        {prepared.kernel().stages.front(), addresses, queue_.stream, stop_, allocate});
    for (BufferPtr& buffer : workspaces) Drop(std::move(buffer));
    // A library does not tell a lost GPU from its other errors, but the driver does.
    if (!status.ok()) RETURN_IF_ERROR(EndTiming());
    return status;
  }

  absl::Status Record(CUevent event) {
    return driver_.Check(driver_.cuEventRecord(event, queue_.stream), "launching a kernel");
  }

  // Called before each copy and each wait, so that the kernels' time ends with the last of them.
  absl::Status EndTiming() {
    return std::exchange(has_untimed_kernels_, false) ? Record(queue_.end) : absl::OkStatus();
  }

  // Waits only for the batch before, so that the GPU has this one to go on with.
  absl::Status EndBatch() {
    if (in_use_by_last_batch_) {
      RETURN_IF_ERROR(
          driver_.Check(driver_.cuEventSynchronize(queue_.mark), "waiting for the GPU"));
    }
    RETURN_IF_ERROR(Record(queue_.mark));
    in_use_by_last_batch_ = std::exchange(in_use_, {});
    queued_work_ = 0;
    return absl::OkStatus();
  }

  absl::Status Wait() {
    const CUresult result = context_.Wait(queue_.stream);
    in_use_.clear();
    in_use_by_last_batch_.reset();
    queued_work_ = 0;
    return driver_.Check(result, "waiting for the GPU");
  }

  Context& context_;
  const Driver& driver_;
  Context::Queue queue_;
  int memory_;
  std::stop_token stop_;
  AccountPtr account_;
  // Until they are dropped. After that, another stream may get the same address.
  std::unordered_set<CUdeviceptr> allocated_;
  std::unordered_map<const Executable*, KernelCache::Function> loaded_;
  // The kernels, host buffers and other streams' buffers that queued work refers to.
  std::vector<std::shared_ptr<const void>> in_use_;
  // Those of the work before the queue's mark. None unless a batch has ended since the last wait.
  std::optional<std::vector<std::shared_ptr<const void>>> in_use_by_last_batch_;
  double queued_work_ = 0;  // In the present batch.
  bool has_begun_ = false;
  bool has_untimed_kernels_ = false;
};

}  // namespace

std::unique_ptr<const Executable> Prepare(Kernel kernel) {
  return std::make_unique<CudaExecutable>(std::move(kernel));
}

absl::StatusOr<std::unique_ptr<Stream>> OpenStream(Context& context, int memory,
                                                   std::stop_token stop, AccountPtr account) {
  RETURN_IF_ERROR(context.driver().Check(context.MakeCurrent(), "choosing the GPU"));
  ASSIGN_OR_RETURN(const Context::Queue queue, context.TakeQueue());
  return std::make_unique<CudaStream>(context, queue, memory, std::move(stop), std::move(account));
}

}  // namespace tensord::cuda
