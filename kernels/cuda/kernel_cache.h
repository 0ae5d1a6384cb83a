// The kernels that are loaded on one GPU, and the threads that compile more.
#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/lru_cache.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/disk_cache.h"

namespace tensord::cuda {

// How one GPU's kernels are made.
struct Toolchain {
  Nvrtc nvrtc;
  // 90 for sm_90.
  int architecture = 0;
  // How many may be compiled at once.
  size_t threads = 1;
  // May be null.
  std::shared_ptr<const DiskCache> disk;
};

// Thread-safe. Outlives its kernels.
class KernelCache {
 public:
  // Stays loaded while anyone holds it, so hold it until its launches have run.
  using Function = std::shared_ptr<CUfunc_st>;

  KernelCache(const Driver& driver, CUcontext context, Toolchain toolchain);
  ~KernelCache();

  // A kernel for each source. New ones are compiled side by side, each once, and callers take turns
  // at the threads. A stop ends the wait at once, and no further kernel is begun. Those under way
  // are finished and kept, so that calls whose deadlines are too short still make progress.
  absl::StatusOr<std::vector<Function>> Get(std::span<const std::string_view> sources,
                                            const std::stop_token& stop);

 private:
  struct Entry;
  struct Batch;
  struct Threads;

  void QueueNextOf(const std::shared_ptr<Batch>& batch);
  absl::Status Load(Entry& entry) const;
  absl::StatusOr<std::string> CubinOf(const std::string& source) const;

  const Driver& driver_;
  CUcontext context_;
  Toolchain toolchain_;
  // With a source, the key of its cubin on disk.
  std::string fingerprint_;
  // By source.
  LruCache<Entry> entries_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace tensord::cuda
