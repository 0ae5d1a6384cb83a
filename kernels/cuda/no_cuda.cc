// Takes the backend's place in a build without the CUDA toolkit.
#include "kernels/core/errors.h"
#include "kernels/cuda/cuda_device.h"

namespace tensord::cuda {

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(size_t /*memory_limit*/,
                                                                 size_t /*host_limit*/,
                                                                 const Options& /*options*/) {
  return Error(Reason::kDeviceNotFound, "this server was built without the CUDA toolkit");
}

}  // namespace tensord::cuda
