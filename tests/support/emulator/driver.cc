// The emulator's libcuda: two GPUs that run kernels on the host. A server finds it through
// LD_LIBRARY_PATH, so the program under test is the real one.
//
// It is stricter than a GPU. Device memory cannot be touched from the host and ends at a guard
// page; work runs only when its stream is waited for; and a misuse of the API ends the process.
//
//   EMULATOR_FREE_BYTES     What allocations may take, as if others held the rest of the GPU.
//   EMULATOR_FAULT_AT       The launch, counted from 1, that kills the context.
//   EMULATOR_FAULT          The CUresult that it does so with.
//   EMULATOR_VERSION        The driver's CUDA version, such as 12080.
//   EMULATOR_ARCHITECTURE   The first GPU's, such as 70.
//   EMULATOR_POOLS          0 if the first GPU has no memory pools.
//   EMULATOR_COMPUTE_MODE   The first GPU's CUcomputemode.
//   EMULATOR_NO_BUILTINS    1 if NVRTC cannot find its second library.
//   EMULATOR_LAUNCH_LOG     A file that gets a line for each launch, with its GPU's number.
//   EMULATOR_STREAM_LOG     The same for each "launch BLOCKS", each "record" of an event, each
//   "wait"
//                           for a stream that has work, and each "pause" until an event.
//   EMULATOR_SLOW_LOG       The same for each "compile", "pin" and "unpin", as it begins.
//   EMULATOR_GATE           A file. While it exists, those three calls do not return.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include "tests/support/emulator/hooks.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUctx_st {
  int number;
  int architecture;
  unsigned flags = CU_CTX_SCHED_AUTO;
};

struct CUstream_st {
  CUcontext context;
  std::vector<std::function<void()>> pending;
};

struct CUevent_st {
  unsigned flags;
  CUstream stream = nullptr;
  // 0 until it has happened.
  std::chrono::steady_clock::time_point time;
};

struct CUfunc_st {
  CUcontext context;
  const unsigned* sizes;
  void (*run)(void** arguments, unsigned blocks, unsigned threads, bool reverse);
};

struct CUmod_st {
  void* library;
  CUfunc_st function;
};

namespace {

using emulator::Setting;

constexpr size_t kTotalBytes = size_t{8} << 30;
constexpr size_t kPage = 4096;
constexpr char kPoison = '\xcd';

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: broken rule: %s\n", rule);
  std::abort();
}

size_t RoundUp(size_t size, size_t step) { return (size + step - 1) / step * step; }

char* MapPages(size_t size, int protection) {
  void* pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(pages != MAP_FAILED, "the host has memory to emulate with");
  return static_cast<char*>(pages);
}

// Its last 16-byte word ends where a guard page begins.
struct Allocation {
  CUcontext context;
  size_t size;
  size_t span = RoundUp(size, kPage);
  char* pages = MapPages(span + kPage, PROT_NONE);
  char* data = pages + span - RoundUp(size, 16);

  void Expose(bool exposed) const { mprotect(pages, span, exposed ? PROT_READ | PROT_WRITE : 0); }
  bool MarginsAreIntact() const {
    const auto poisoned = [](char byte) { return byte == kPoison; };
    return std::all_of(pages, data, poisoned) && std::all_of(data + size, pages + span, poisoned);
  }
};

std::array<CUctx_st, 2> contexts = {{{0, 90}, {1, 80}}};
thread_local CUcontext current = nullptr;

std::mutex mutex;
std::map<CUdeviceptr, Allocation> allocations;
std::map<void*, size_t> pinned;
std::list<CUstream_st> streams;
std::list<CUevent_st> events;
size_t allocated_bytes = 0;
size_t launches = 0;
CUresult sticky_error = CUDA_SUCCESS;

char* DeviceBytes(CUdeviceptr address, size_t size, CUstream stream) {
  const auto after = allocations.upper_bound(address);
  Require(after != allocations.begin(), "a copy has an address on a GPU");
  const auto& [start, allocation] = *std::prev(after);
  Require(address - start + size <= allocation.size && allocation.context == stream->context,
          "a copy stays inside a live allocation of its own GPU");
  return allocation.data + (address - start);
}

// The caller holds the mutex.
CUresult Enqueue(CUstream stream, std::function<void()> work) {
  Require(current == stream->context, "a stream is used with its own context current");
  stream->pending.push_back(std::move(work));
  return sticky_error;
}

// Runs the stream's work until `is_done`, or all of it. The caller holds the mutex.
CUresult RunUntil(CUstream stream, const std::function<bool()>& is_done) {
  for (const auto& entry : allocations) {
    entry.second.Expose(entry.second.context == stream->context);
  }
  auto work = stream->pending.begin();
  for (; work != stream->pending.end() && !is_done(); ++work) {
    if (sticky_error == CUDA_SUCCESS) (*work)();
  }
  stream->pending.erase(stream->pending.begin(), work);
  for (const auto& entry : allocations) entry.second.Expose(false);
  return sticky_error;
}

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == '\0' ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

// NVRTC looks for the driver's private functions, and does without.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  *version = Setting("EMULATOR_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(error) \
  { error, #error }
  static const std::map<CUresult, const char*> kNames = {
      NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), NAMED(CUDA_ERROR_MPS_CLIENT_TERMINATED),
      NAMED(CUDA_ERROR_NO_DEVICE), NAMED(CUDA_ERROR_OUT_OF_MEMORY)};
  *name = kNames.at(error);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = contexts.size();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "Emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const auto of_first = [&](const char* name, size_t usual) {
    return device == 0 ? Setting(name, usual) : usual;
  };
  const size_t architecture = of_first("EMULATOR_ARCHITECTURE", contexts.at(device).architecture);
  const std::map<CUdevice_attribute, size_t> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, of_first("EMULATOR_POOLS", 1)},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
       of_first("EMULATOR_COMPUTE_MODE", CU_COMPUTEMODE_DEFAULT)}};
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = kTotalBytes;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts.at(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  const std::lock_guard lock(mutex);
  contexts.at(device).flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  const std::lock_guard lock(mutex);
  Require(allocated_bytes == 0, "all memory is freed before a context is released");
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* /*pool*/, CUdevice /*device*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute /*attribute*/,
                               void* /*value*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool /*pool*/, size_t /*keep*/) { return CUDA_SUCCESS; }

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  const std::lock_guard lock(mutex);
  Require(size > 0 && current == stream->context, "an allocation has a size and a context");
  if (sticky_error != CUDA_SUCCESS) return sticky_error;
  if (allocated_bytes + size > Setting("EMULATOR_FREE_BYTES", kTotalBytes)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const Allocation allocation{current, size};
  allocation.Expose(true);
  std::memset(allocation.pages, kPoison, allocation.span);
  allocation.Expose(false);
  allocated_bytes += size;
  *address = reinterpret_cast<CUdeviceptr>(allocation.data);
  allocations.emplace(*address, allocation);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  const std::lock_guard lock(mutex);
  allocated_bytes -= allocations.at(address).size;
  const auto free = [address] {
    const Allocation allocation = allocations.extract(address).mapped();
    allocation.Expose(true);
    Require(allocation.MarginsAreIntact(), "kernels write only inside their buffers");
    munmap(allocation.pages, allocation.span + kPage);
  };
  // An idle stream frees at once, whatever other streams have queued.
  if (!stream->pending.empty()) return Enqueue(stream, free);
  free();
  return sticky_error;
}

CUresult cuMemHostAlloc(void** data, size_t size, unsigned /*flags*/) {
  emulator::SlowCall("pin");
  const std::lock_guard lock(mutex);
  Require(size > 0 && current != nullptr, "an allocation has a size and a context");
  *data = MapPages(size, PROT_READ | PROT_WRITE);
  pinned[*data] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* data) {
  emulator::SlowCall("unpin");
  const std::lock_guard lock(mutex);
  munmap(data, pinned.at(data));
  pinned.erase(data);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  const std::lock_guard lock(mutex);
  return Enqueue(stream, [=] { std::memcpy(DeviceBytes(to, size, stream), from, size); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  const std::lock_guard lock(mutex);
  Require(pinned.contains(to), "results are copied to pinned memory");
  return Enqueue(stream, [=] { std::memcpy(to, DeviceBytes(from, size, stream), size); });
}

// It waits for no stream, so it finds only what has been waited for.
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  const std::lock_guard lock(mutex);
  CUstream_st own{current, {}};
  const char* const bytes = DeviceBytes(from, size, &own);
  const Allocation& allocation = std::prev(allocations.upper_bound(from))->second;
  allocation.Expose(true);
  std::memcpy(to, bytes, size);
  allocation.Expose(false);
  return sticky_error;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  const std::lock_guard lock(mutex);
  return Enqueue(stream, [=] {
    std::memcpy(DeviceBytes(to, size, stream), DeviceBytes(from, size, stream), size);
  });
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
                           size_t height, CUstream stream) {
  const std::lock_guard lock(mutex);
  Require(width <= pitch, "the rows of a 2D fill do not overlap");
  return Enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memset(DeviceBytes(to + row * pitch, width, stream), value, width);
    }
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  Require(current != nullptr, "a stream is made with a context current");
  const std::lock_guard lock(mutex);
  *stream = &streams.emplace_back(CUstream_st{current, {}});
  return CUDA_SUCCESS;
}

// So polling alone never ends.
CUresult cuStreamQuery(CUstream stream) {
  const std::lock_guard lock(mutex);
  return stream->pending.empty() ? sticky_error : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  const std::lock_guard lock(mutex);
  Require(stream->context->flags == CU_CTX_SCHED_BLOCKING_SYNC, "a wait does not spin on a core");
  if (!stream->pending.empty()) emulator::Note("EMULATOR_STREAM_LOG", "wait");
  return RunUntil(stream, [] { return false; });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  const std::lock_guard lock(mutex);
  *event = &events.emplace_back(CUevent_st{flags, nullptr, {}});
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const std::lock_guard lock(mutex);
  emulator::Note("EMULATOR_STREAM_LOG", "record");
  event->stream = stream;
  event->time = {};
  return Enqueue(stream, [event] { event->time = std::chrono::steady_clock::now(); });
}

CUresult cuEventSynchronize(CUevent event) {
  const std::lock_guard lock(mutex);
  Require((event->flags & CU_EVENT_BLOCKING_SYNC) != 0, "a wait does not spin on a core");
  Require(event->stream != nullptr, "an event is waited for after it was recorded");
  emulator::Note("EMULATOR_STREAM_LOG", "pause");
  return RunUntil(event->stream, [event] { return event->time.time_since_epoch().count() != 0; });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  Require(end->time.time_since_epoch().count() != 0, "an event is read after it has happened");
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  void* library = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
  Require(library != nullptr && current != nullptr, "a module is a cubin, loaded in a context");
  *module = new CUmod_st{library, {current, nullptr, nullptr}};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* sizes = dlsym(module->library, (std::string(name) + "_sizes").c_str());
  void* run = dlsym(module->library, (std::string(name) + "_run").c_str());
  Require(sizes != nullptr && run != nullptr, "the module has the kernel");
  module->function.sizes = reinterpret_cast<const unsigned* (*)()>(sizes)();
  module->function.run = reinterpret_cast<decltype(CUfunc_st::run)>(run);
  *function = &module->function;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  delete module;
  return CUDA_SUCCESS;
}

// How the emulator's cuBLAS gets into a stream. Unlike a real one, its function sees device memory.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  const std::lock_guard lock(mutex);
  return Enqueue(stream, [=] { function(data); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** /*extra*/) {
  const std::lock_guard lock(mutex);
  Require(blocks >= 1 && blocks < 1U << 31 && threads >= 1 && threads <= 1024,
          "a launch is within CUDA's limits");
  Require(grid_y * grid_z * block_y * block_z == 1 && shared_bytes == 0,
          "launches have one axis and no dynamic shared memory, as nothing else is emulated");
  Require(function->context == stream->context, "a kernel runs on the GPU it was loaded on");
  std::vector<std::string> copies;  // As the driver does, at once.
  for (const unsigned* size = function->sizes; *size != 0; ++size) {
    copies.emplace_back(static_cast<const char*>(*arguments++), *size);
  }
  const size_t number = ++launches;
  emulator::Note("EMULATOR_LAUNCH_LOG", std::to_string(stream->context->number));
  emulator::Note("EMULATOR_STREAM_LOG", "launch " + std::to_string(blocks));
  return Enqueue(stream, [=]() mutable {
    std::vector<void*> pointers;
    for (std::string& copy : copies) pointers.push_back(copy.data());
    function->run(pointers.data(), blocks, threads, number % 2 == 0);
    if (number == Setting("EMULATOR_FAULT_AT", 0)) {
      sticky_error = static_cast<CUresult>(Setting("EMULATOR_FAULT", CUDA_ERROR_ILLEGAL_ADDRESS));
    }
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
