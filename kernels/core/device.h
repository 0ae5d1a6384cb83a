// What a processor must implement to run tensord's graphs.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "kernels/core/buffer.h"
#include "kernels/core/kernel.h"
#include "kernels/core/memory.h"

namespace tensord {

// A kernel that a device has prepared: it has made each choice that does not depend on the data.
// Immutable, so any number of that device's streams may run it at once.
class Executable {
 public:
  explicit Executable(Kernel kernel) : kernel_(std::move(kernel)) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  const Kernel& kernel() const { return kernel_; }

  // The memory that a run needs beside its inputs and outputs.
  virtual size_t workspace_bytes() const = 0;
  // About how much of the host's memory it holds.
  virtual size_t Footprint() const = 0;

 private:
  Kernel kernel_;
};

// What one run of an executable works on: addresses in the device's memory, but for the kernel's
// `inputs_on_host`.
struct Addresses {
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  // Each is null unless it needs one.
  std::byte* workspace = nullptr;
  uint64_t* status = nullptr;
  // Those of the inputs, for a device that keeps what it derives from one. They may be left out.
  std::span<Buffer* const> buffers;
};

// The work of one request, in order. One thread uses it at a time. Work may be deferred until
// Finish or the destructor; until then, a buffer that Run was given goes only through Drop.
class Stream {
 public:
  virtual ~Stream() = default;

  // Uninitialised memory that the device's kernels can write.
  virtual absl::StatusOr<BufferPtr> Allocate(size_t size) = 0;

  // Between buffers of one size, of which at least one is on the device.
  virtual absl::Status Copy(BufferPtr from, BufferPtr to) = 0;

  // Lets go of a buffer that queued work may still use.
  virtual void Drop(BufferPtr buffer) = 0;

  // Compiles and loads the code of what is to run next, so that running it cannot fail for lack of
  // memory. It replaces those that were loaded before.
  virtual absl::Status Load(std::span<const Executable* const> executables) = 0;

  // `executable` has been loaded.
  virtual absl::Status Run(const Executable& executable, const Addresses& addresses) = 0;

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

  virtual Abilities abilities() const = 0;

  // Quick, since it compiles nothing and never waits for a GPU. The result does not outlive the
  // device.
  virtual std::unique_ptr<const Executable> Prepare(Kernel kernel) = 0;

  // The kind of host memory that this device reads fastest.
  virtual absl::StatusOr<BufferPtr> AllocateHost(size_t size, const AccountPtr& account) = 0;

  // Once `stop` is requested, the stream's calls fail with CANCELLED as soon as they can.
  virtual absl::StatusOr<std::unique_ptr<Stream>> OpenStream(std::stop_token stop,
                                                             AccountPtr account) = 0;

  // Gives memory that was kept for reuse back to the system, now or soon: it never waits for a GPU.
  virtual void Trim() = 0;
  // Also gives up what takes longer to make again, such as packed weights, since memory is short.
  virtual void Evict() {}
};

// Where work happens, what ends it early, and who pays for its memory.
struct RunContext {
  Device& device;
  std::stop_token stop;
  AccountPtr account = Account::Unlimited();
};

inline absl::Status CancelledError() { return absl::CancelledError("the call was cancelled"); }

inline absl::Status CheckNotStopped(const std::stop_token& stop) {
  return stop.stop_requested() ? CancelledError() : absl::OkStatus();
}

}  // namespace tensord
