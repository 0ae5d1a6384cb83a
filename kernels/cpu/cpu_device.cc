#include "kernels/cpu/cpu_device.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <utility>

#include <sys/mman.h>

#include "kernels/core/errors.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/thread_team.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {
namespace {

// Large blocks come straight from the system, in huge pages, which fault far less often.
absl::StatusOr<void*> AllocatePages(size_t size) {
  void* data = size < kHugePage ? std::aligned_alloc(64, size)
                                : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == nullptr || data == MAP_FAILED) {
    return Error(Reason::kOutOfMemory, "the system refused {} of memory", FormatBytes(size));
  }
  if (size >= kHugePage) madvise(data, size, MADV_HUGEPAGE);
  return data;
}

void FreePages(void* data, size_t size) {
  if (size < kHugePage) return std::free(data);
  munmap(data, size);
}

absl::StatusOr<void*> ResizePages(void* data, size_t size, size_t new_size) {
  if (std::min(size, new_size) >= kHugePage) {
    if (void* moved = mremap(data, size, new_size, MREMAP_MAYMOVE); moved != MAP_FAILED)
      return moved;
  }
  FreePages(data, size);
  return AllocatePages(new_size);
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "CPU";
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Kernel given, const Processor& processor) : Executable(std::move(given)) {
    const auto prepare = [&](const auto& primitive) {
      return Prepare(primitive, kernel(), processor);
    };
    prepared_ = kernel().stages.size() > 1 ? PrepareRows(kernel(), processor)
                                           : std::visit(prepare, kernel().stages[0].primitive);
  }

  size_t workspace_bytes() const override { return prepared_.workspace_bytes; }
  size_t Footprint() const override {
    constexpr size_t kPerStage = 640;  // An interpreter with a short routine.
    return sizeof *this + kPerStage * kernel().stages.size() + kernel().Footprint() * 3 / 2;
  }

  void Run(const Launch& launch) const { prepared_.run(launch); }

 private:
  Prepared prepared_;
};

class CpuStream final : public Stream {
 public:
  CpuStream(Device& device, const VectorKernels& kernels, ThreadTeam& team, std::stop_token stop,
            AccountPtr account)
      : device_(device),
        kernels_(kernels),
        team_(team),
        stop_(std::move(stop)),
        account_(std::move(account)) {}

  absl::StatusOr<BufferPtr> Allocate(size_t size) override {
    return device_.AllocateHost(size, account_);
  }

  absl::Status Copy(BufferPtr from, BufferPtr to) override {
    std::copy_n(from->data(), from->size(), to->data());
    return CheckNotStopped(stop_);
  }

  void Drop(BufferPtr /*buffer*/) override {}

  absl::Status Load(std::span<const Executable* const> /*executables*/) override {
    return absl::OkStatus();
  }

  absl::Status Run(const Executable& executable, const Addresses& addresses) override {
    if (!start_) start_ = Clock::now();
    static_cast<const CpuExecutable&>(executable)
        .Run({executable.kernel().stages.back(), addresses.inputs,
              addresses.outputs.empty() ? nullptr : addresses.outputs[0], addresses, kernels_,
              team_, stop_});
    return CheckNotStopped(stop_);
  }

  void Commit() override { stop_ = {}; }

  absl::StatusOr<std::chrono::nanoseconds> Finish() override {
    return start_ ? Clock::now() - *start_ : Clock::duration();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Device& device_;
  const VectorKernels& kernels_;
  ThreadTeam& team_;
  std::stop_token stop_;
  AccountPtr account_;
  // Of the first kernel. Reading the clock for each would take as long as a small one.
  std::optional<Clock::time_point> start_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(const Options& options, const VectorKernels& kernels)
      : description_(fmt::format("{}, {}, {}", ProcessorName(), kernels.instruction_set,
                                 Counted(options.threads, "thread"))),
        memory_limit_(options.memory_limit),
        team_(options.threads, options.streams),
        pool_(memory_limit_, {AllocatePages, FreePages, ResizePages}),
        weights_(pool_),
        processor_{kernels, options.threads, weights_} {}

  std::string name() const override { return "cpu"; }
  std::string description() const override { return description_; }
  int memory() const override { return kHostMemory; }
  size_t memory_limit() const override { return memory_limit_; }
  // A chunk takes some tens of milliseconds to sort.
  Abilities abilities() const override {
    return {.sorted_at_once = 1 << 19, .accumulates_in_order = true};
  }

  std::unique_ptr<const Executable> Prepare(Kernel kernel) override {
    return std::make_unique<CpuExecutable>(std::move(kernel), processor_);
  }

  absl::StatusOr<BufferPtr> AllocateHost(size_t size, const AccountPtr& account) override {
    weights_.MakeRoom(size);
    return pool_.Allocate(size, account);
  }

  absl::StatusOr<std::unique_ptr<Stream>> OpenStream(std::stop_token stop,
                                                     AccountPtr account) override {
    return std::make_unique<CpuStream>(*this, processor_.kernels, team_, std::move(stop),
                                       std::move(account));
  }

  void Trim() override { pool_.Trim(); }
  void Evict() override { weights_.Clear(); }

 private:
  std::string description_;
  size_t memory_limit_;
  ThreadTeam team_;
  BufferPool pool_;
  PackedWeights weights_;
  Processor processor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Options& options) {
  ASSIGN_OR_RETURN(const VectorKernels kernels, KernelsFor(options.instruction_set));
  KeepBlasOnItsCallersThread();
  return std::make_unique<CpuDevice>(options, kernels);
}

}  // namespace tensord::cpu
