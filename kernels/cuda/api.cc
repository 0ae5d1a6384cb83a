#include "kernels/cuda/api.h"

#include <string>

#include <dlfcn.h>

#include "kernels/core/errors.h"

namespace tensord::cuda {
namespace {

Reason ReasonFor(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return Reason::kOutOfMemory;
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_UNKNOWN:
      return Reason::kDeviceLost;
    default:
      return Reason::kUnspecified;
  }
}

}  // namespace

absl::StatusOr<void*> OpenLibrary(std::string_view what, const std::string& file) {
  if (void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  return Error(Reason::kDeviceNotFound, "{} could not be loaded ({})", what, dlerror());
}

absl::Status Resolve(void* library, const char* symbol, void** function) {
  *function = dlsym(library, symbol);
  if (*function != nullptr) return absl::OkStatus();
  return Error(Reason::kDeviceNotFound, "the installed CUDA is older than {}.{}: it has no {}",
               CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, symbol);
}

// cuda.h renames many functions to their current version, such as cuMemFree_v2, by a macro. The
// second step lets that happen before the name becomes a string.
#define TENSORD_STRING(name) #name
#define TENSORD_RESOLVE(name) RETURN_IF_ERROR(Resolve(library, TENSORD_STRING(name), table.name));

absl::StatusOr<Driver> Driver::Load() {
  ASSIGN_OR_RETURN(void* library, OpenLibrary("the NVIDIA driver", "libcuda.so.1"));
  // A cubin needs a driver of its compiler's major version, or a later one.
  decltype(&::cuDriverGetVersion) get_version = nullptr;
  RETURN_IF_ERROR(Resolve(library, "cuDriverGetVersion", get_version));
  if (int version = 0;
      get_version(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000) {
    return Error(Reason::kDeviceNotFound,
                 "the NVIDIA driver is for CUDA {}.{}, and this server needs one for CUDA {}",
                 version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
  }
  Driver table;
  TENSORD_DRIVER_FUNCTIONS(TENSORD_RESOLVE)
  return table;
}

absl::StatusOr<Nvrtc> Nvrtc::Load() {
  ASSIGN_OR_RETURN(void* library, OpenLibrary("CUDA's compiler",
                                              fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000)));
  Nvrtc table;
  TENSORD_NVRTC_FUNCTIONS(TENSORD_RESOLVE)
  return table;
}

absl::Status Driver::Check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return Error(ReasonFor(result), "{} while {}", name ? name : "an unknown CUDA error", doing);
}

}  // namespace tensord::cuda
