#include "server/devices.h"

#include <utility>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "server/log.h"

namespace tensord {

absl::StatusOr<Devices> Devices::Open(const Settings& settings) {
  Devices devices;
  ASSIGN_OR_RETURN(
      devices.devices_.emplace_back(),
      cpu::OpenDevice({.threads = static_cast<int>(settings.threads),
                       .streams = static_cast<int>(2 * settings.most_workers()),  // Brief and long.
                       .instruction_set = settings.instruction_set,
                       .memory_limit = settings.host_memory_limit}));

  auto gpus = cuda::OpenDevices(settings.gpu_memory_limit, settings.host_memory_limit);
  if (gpus.ok()) {
    std::move(gpus->begin(), gpus->end(), std::back_inserter(devices.devices_));
  } else {
    devices.why_no_gpu_ = std::string(gpus.status().message());
    Log(Level::kInfo, "no GPU", {{"cause", devices.why_no_gpu_}});
  }
  for (const auto& device : devices.devices_) {
    Log(Level::kInfo, "device",
        {{"name", device->name()},
         {"description", device->description()},
         {"memory_limit", device->memory_limit()}});
  }
  return devices;
}

absl::StatusOr<Device*> Devices::Find(std::string_view name) const {
  if (name.empty()) return &preferred();
  std::vector<std::string> names;
  for (const auto& device : devices_) {
    if (device->name() == (name == "cuda" ? "cuda:0" : name)) return device.get();
    names.push_back(device->name());
  }
  std::string why = "tensord runs on cpu, cuda and cuda:N only";
  if (name == "cuda" || name.starts_with("cuda:")) {
    why = why_no_gpu_.empty() ? "no GPU has that number" : why_no_gpu_;
  }
  return Error(Reason::kDeviceNotFound, "no device {}: {}; this server has: {}", Quote(name), why,
               fmt::join(names, ", "));
}

}  // namespace tensord
