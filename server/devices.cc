#include "server/devices.h"

#include <limits>
#include <utility>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "kernels/core/errors.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "server/process.h"

namespace tensord {

absl::StatusOr<Devices> Devices::Open(const Settings& settings) {
  const bool limited = settings.memory_limit != 0;
  Devices devices;
  devices.host_memory_ =
      std::make_unique<MemoryBudget>("cpu", limited ? settings.memory_limit : HostMemory() / 4 * 3);
  ASSIGN_OR_RETURN(devices.devices_.emplace_back(),
                   cpu::OpenDevice({settings.threads, settings.workers, settings.instruction_set},
                                   *devices.host_memory_));

  auto gpus = cuda::OpenDevices(
      limited ? settings.memory_limit : std::numeric_limits<size_t>::max(), *devices.host_memory_);
  if (gpus.ok()) {
    std::move(gpus->begin(), gpus->end(), std::back_inserter(devices.devices_));
  } else {
    devices.why_no_gpu_ = std::string(gpus.status().message());
    spdlog::info("no GPU: {}", devices.why_no_gpu_);
  }
  for (const auto& device : devices.devices_) {
    spdlog::info("{}: {}, {} for tensors", device->name(), device->description(),
                 FormatBytes(device->memory().limit()));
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
