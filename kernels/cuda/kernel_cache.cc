#include "kernels/cuda/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "kernels/core/device.h"
#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/compiler.h"

namespace tensord::cuda {
namespace {

constexpr size_t kLoadedKernels = 2048;

}  // namespace

struct KernelCache::Entry {
  const std::string source;
  Mutex loading;
  // Once this is set, `kernel` never changes.
  std::atomic<bool> loaded = false;
  Function kernel;
};

// What one caller waits for.
struct KernelCache::Batch {
  std::stop_token stop;
  std::vector<std::shared_ptr<Entry>> missing;
  Mutex mutex;
  std::condition_variable_any changed;
  size_t begun ABSL_GUARDED_BY(mutex) = 0;
  size_t ended ABSL_GUARDED_BY(mutex) = 0;
  absl::Status status ABSL_GUARDED_BY(mutex);
};

struct KernelCache::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

KernelCache::KernelCache(const Driver& driver, CUcontext context, Toolchain toolchain)
    : driver_(driver),
      context_(context),
      toolchain_(std::move(toolchain)),
      fingerprint_(Fingerprint(toolchain_.nvrtc, toolchain_.architecture)),
      entries_(kLoadedKernels),
      threads_(std::make_unique<Threads>(toolchain_.threads)) {}

KernelCache::~KernelCache() {
  threads_->stop();
  threads_->join();
}

absl::StatusOr<std::vector<KernelCache::Function>> KernelCache::Get(
    std::span<const std::string_view> sources, const std::stop_token& stop) {
  std::vector<std::shared_ptr<Entry>> wanted;
  std::vector<std::shared_ptr<Entry>> missing;
  for (const std::string_view source : sources) {
    std::shared_ptr<Entry> entry = entries_.Find(source);
    if (entry == nullptr) {
      entry = std::shared_ptr<Entry>(new Entry{std::string(source)});
      entry = entries_.Insert(entry->source, entry, 1);
    }
    if (!entry->loaded && std::ranges::count(missing, entry) == 0) missing.push_back(entry);
    wanted.push_back(std::move(entry));
  }
  if (const size_t count = missing.size(); count > 0) {
    const auto batch = std::make_shared<Batch>();
    batch->stop = stop;
    batch->missing = std::move(missing);
    for (size_t i = 0; i < std::min(count, toolchain_.threads); ++i) QueueNextOf(batch);
    Lock lock(batch->mutex);
    batch->changed.wait(lock, stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(batch->mutex) {
      return batch->ended == count || !batch->status.ok();
    });
    RETURN_IF_ERROR(CheckNotStopped(stop));
    RETURN_IF_ERROR(batch->status);
  }
  std::vector<Function> kernels;
  kernels.reserve(wanted.size());
  for (const std::shared_ptr<Entry>& entry : wanted) kernels.push_back(entry->kernel);
  return kernels;
}

// After each kernel the batch goes to the back of the queue, so a long one holds up no other.
void KernelCache::QueueNextOf(const std::shared_ptr<Batch>& batch) {
  boost::asio::post(threads_->get_executor(), [this, batch] {
    Lock lock(batch->mutex);
    const bool given_up = batch->stop.stop_requested() || !batch->status.ok();
    if (given_up || batch->begun == batch->missing.size()) return;
    Entry& entry = *batch->missing[batch->begun++];
    lock.unlock();
    const absl::Status status = Load(entry);
    lock.lock();
    batch->status.Update(status);
    ++batch->ended;
    batch->changed.notify_one();
    QueueNextOf(batch);
  });
}

absl::Status KernelCache::Load(Entry& entry) const try {
  const Lock lock(entry.loading);
  if (entry.loaded) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string cubin, CubinOf(entry.source));
  const auto check = [&](CUresult result) { return driver_.Check(result, "loading a kernel"); };
  CUmodule module = nullptr;
  RETURN_IF_ERROR(check(driver_.cuCtxSetCurrent(context_)));
  RETURN_IF_ERROR(check(driver_.cuModuleLoadData(&module, cubin.data())));
  const std::shared_ptr<CUmod_st> owner(module, [this](CUmodule loaded) {
    driver_.cuCtxSetCurrent(context_);
    driver_.cuModuleUnload(loaded);
  });
  CUfunction function = nullptr;
  RETURN_IF_ERROR(check(driver_.cuModuleGetFunction(&function, module, kKernelName)));
  entry.kernel = Function(owner, function);
  entry.loaded = true;
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return Error(Reason::kOutOfMemory, "the server ran out of memory while compiling a kernel");
}

absl::StatusOr<std::string> KernelCache::CubinOf(const std::string& source) const {
  const auto& [nvrtc, architecture, threads, disk] = toolchain_;
  if (disk == nullptr) return Compile(nvrtc, source, architecture);
  const std::string key = fingerprint_ + source;
  if (std::optional<std::string> kept = disk->Find(key)) return *std::move(kept);
  ASSIGN_OR_RETURN(std::string cubin, Compile(nvrtc, source, architecture));
  disk->Insert(key, cubin);
  return cubin;
}

}  // namespace tensord::cuda
