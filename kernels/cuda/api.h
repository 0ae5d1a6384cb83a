// Every function of the driver and NVRTC that tensord calls, in a table that is filled at run time.
// So one program starts with or without a GPU, and the tests can put an emulator in the libraries'
// place.
#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <cuda.h>
#include <nvrtc.h>

#define TENSORD_DRIVER_FUNCTIONS(X) \
  X(cuInit)                         \
  X(cuGetErrorName)                 \
  X(cuDeviceGetCount)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetName)                \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceTotalMem)               \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxSetFlags)     \
  X(cuCtxSetCurrent)                \
  X(cuDeviceGetDefaultMemPool)      \
  X(cuMemPoolSetAttribute)          \
  X(cuMemPoolTrimTo)                \
  X(cuMemAllocAsync)                \
  X(cuMemFreeAsync)                 \
  X(cuMemHostAlloc)                 \
  X(cuMemFreeHost)                  \
  X(cuMemcpyHtoDAsync)              \
  X(cuMemcpyDtoH)                   \
  X(cuMemcpyDtoHAsync)              \
  X(cuMemcpyDtoDAsync)              \
  X(cuMemsetD2D8Async)              \
  X(cuStreamCreate)                 \
  X(cuStreamQuery)                  \
  X(cuStreamSynchronize)            \
  X(cuEventCreate)                  \
  X(cuEventRecord)                  \
  X(cuEventSynchronize)             \
  X(cuEventElapsedTime)             \
  X(cuModuleLoadData)               \
  X(cuModuleGetFunction)            \
  X(cuModuleUnload)                 \
  X(cuLaunchKernel)

#define TENSORD_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                  \
  X(nvrtcGetNumSupportedArchs)     \
  X(nvrtcGetSupportedArchs)        \
  X(nvrtcGetErrorString)           \
  X(nvrtcCreateProgram)            \
  X(nvrtcCompileProgram)           \
  X(nvrtcGetProgramLogSize)        \
  X(nvrtcGetProgramLog)            \
  X(nvrtcGetCUBINSize)             \
  X(nvrtcGetCUBIN)                 \
  X(nvrtcDestroyProgram)

namespace tensord::cuda {

// `what` names it in an error.
absl::StatusOr<void*> OpenLibrary(std::string_view what, const std::string& file);

absl::Status Resolve(void* library, const char* symbol, void** function);

template <class Function>
absl::Status Resolve(void* library, const char* symbol, Function& function) {
  void* address = nullptr;
  absl::Status status = Resolve(library, symbol, &address);
  function = reinterpret_cast<Function>(address);
  return status;
}

#define TENSORD_POINTER(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)

struct Driver {
  TENSORD_DRIVER_FUNCTIONS(TENSORD_POINTER)

  // Fails too for a driver that could not run what NVRTC compiles.
  static absl::StatusOr<Driver> Load();

  // Faults that leave the context unusable become kDeviceLost.
  absl::Status Check(CUresult result, std::string_view doing) const;
};

struct Nvrtc {
  TENSORD_NVRTC_FUNCTIONS(TENSORD_POINTER)

  static absl::StatusOr<Nvrtc> Load();
};

#undef TENSORD_POINTER

}  // namespace tensord::cuda
