#include "kernels/cuda/gpu.h"

#include <array>
#include <vector>

#include "kernels/core/errors.h"
#include "kernels/cuda/codegen.h"
#include "kernels/cuda/compiler.h"

namespace tensord::cuda {
namespace {

// A cubin runs on its own architecture, and on later ones of the same major version.
absl::StatusOr<int> TargetFor(const Nvrtc& nvrtc, int major, int minor) {
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);  // In rising order.
  if (count == 0 || nvrtc.nvrtcGetSupportedArchs(known.data()) != NVRTC_SUCCESS) {
    return Error(Reason::kDeviceNotFound, "NVRTC lists no architecture");
  }
  const int own = 10 * major + minor;
  for (auto target = known.rbegin(); target != known.rend(); ++target) {
    if (*target / 10 == major && *target <= own) return *target;
  }
  return Error(Reason::kDeviceNotFound, "it is sm_{}, and this NVRTC compiles for sm_{} to sm_{}",
               own, known.front(), known.back());
}

// Returns the architecture to compile for.
absl::StatusOr<int> Qualify(const Driver& driver, const Nvrtc& nvrtc, CUdevice gpu) {
  const auto get = [&](CUdevice_attribute attribute) -> absl::StatusOr<int> {
    int value = 0;
    RETURN_IF_ERROR(
        driver.Check(driver.cuDeviceGetAttribute(&value, attribute, gpu), "inspecting it"));
    return value;
  };
  ASSIGN_OR_RETURN(const int major, get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  ASSIGN_OR_RETURN(const int minor, get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  ASSIGN_OR_RETURN(const int target, TargetFor(nvrtc, major, minor));
  ASSIGN_OR_RETURN(const int has_pools, get(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED));
  if (has_pools == 0) return Error(Reason::kDeviceNotFound, "it has no memory pools");
  ASSIGN_OR_RETURN(const int mode, get(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
  if (mode == CU_COMPUTEMODE_PROHIBITED) {
    return Error(Reason::kDeviceNotFound, "its compute mode is Prohibited");
  }
  // NVRTC loads a second library only now, which an install can lack.
  const std::string empty = fmt::format("extern \"C\" __global__ void {}() {{}}\n", kKernelName);
  RETURN_IF_ERROR(Compile(nvrtc, empty, target).status());
  return target;
}

}  // namespace

absl::StatusOr<Gpu> Inspect(const Driver& driver, const Nvrtc& nvrtc, int ordinal) {
  const auto check = [&](CUresult result) { return driver.Check(result, "inspecting it"); };
  Gpu gpu;
  std::array<char, 256> model{};
  RETURN_IF_ERROR(check(driver.cuDeviceGet(&gpu.handle, ordinal)));
  RETURN_IF_ERROR(check(driver.cuDeviceGetName(model.data(), model.size(), gpu.handle)));
  RETURN_IF_ERROR(check(driver.cuDeviceTotalMem(&gpu.memory, gpu.handle)));
  gpu.model = model.data();
  const absl::StatusOr<int> target = Qualify(driver, nvrtc, gpu.handle);
  if (!target.ok()) return InContext(gpu.model, target.status());
  gpu.architecture = *target;
  return gpu;
}

}  // namespace tensord::cuda
