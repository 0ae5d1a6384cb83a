// What a processor must implement to run tensord's graphs.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/kernel.h"
#include "kernels/core/memory.h"

namespace tensord {

// The work of one request, in order. One thread uses it at a time. Work may be deferred until
// Finish or the destructor; until then, a buffer that Run was given goes only through Drop.
class Stream {
 public:
  // A kernel that Run will be given. A null input is one that is yet to be computed.
  struct Upcoming {
    const Kernel* kernel;
    std::vector<const Buffer*> inputs;
  };

  virtual ~Stream() = default;

  // Uninitialised memory that the device's kernels can write.
  virtual absl::StatusOr<BufferPtr> Allocate(size_t size) = 0;

  // Between a buffer on the device and one of the same size on the host.
  virtual absl::Status Copy(BufferPtr from, BufferPtr to) = 0;

  // Lets go of a buffer that queued work may still use.
  virtual void Drop(BufferPtr buffer) = 0;

  // Lets a device that compiles its kernels do so for several at once. Run works without it.
  virtual absl::Status Prepare(std::span<const Upcoming> /*kernels*/) { return absl::OkStatus(); }

  // Inputs are on the device, except that one of a single element may be on the host. `output`
  // may be an input of its size that a map reads in order.
  virtual absl::Status Run(const Kernel& kernel, std::span<const Buffer* const> inputs,
                           Buffer& output) = 0;

  // From here on a stop is ignored, so that a tensor is never left half written.
  virtual void Commit() = 0;

  // Waits for all work, and returns how long the kernels have taken. More work may follow.
  virtual absl::StatusOr<std::chrono::nanoseconds> Finish() = 0;
};

// Thread-safe. Outlives its streams and buffers.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu", "cuda:0"
  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  // The number of its memory, as an Account knows it, and how much of that tensors may take.
  virtual int memory() const = 0;
  virtual size_t memory_limit() const = 0;
  // Whether work is done on the calling thread, with no compiling and no waiting.
  bool is_host() const { return memory() == kHostMemory; }

  // The longest chunk that a Sort may have.
  virtual int64_t sorted_at_once() const = 0;

  // The kind of host memory that this device reads fastest.
  virtual absl::StatusOr<BufferPtr> AllocateHost(size_t size, const AccountPtr& account) = 0;

  // Once `stop` is requested, the stream's calls fail with CANCELLED as soon as they can.
  virtual absl::StatusOr<std::unique_ptr<Stream>> OpenStream(std::stop_token stop,
                                                             AccountPtr account) = 0;

  // Gives memory that was kept for reuse back to the system, now or soon: it never waits for a GPU.
  virtual void Trim() = 0;
};

inline absl::Status CancelledError() { return absl::CancelledError("the call was cancelled"); }

inline absl::Status CheckNotStopped(const std::stop_token& stop) {
  return stop.stop_requested() ? CancelledError() : absl::OkStatus();
}

}  // namespace tensord
