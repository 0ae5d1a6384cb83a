#include "server/runtime/devices.h"

#include <utility>

#include <fmt/ranges.h>

#include "kernels/core/errors.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "server/process.h"
#include "server/telemetry/log.h"

namespace tensord {
namespace {

std::string KernelCacheFolder() {
  const std::string cache = UserFolder("XDG_CACHE_HOME", ".cache");
  return cache.empty() ? "" : cache + "/kernels";
}

}  // namespace

absl::StatusOr<Devices> Devices::Open(const Settings& settings) {
  Devices devices;
  ASSIGN_OR_RETURN(
      devices.devices_.emplace_back(),
      cpu::OpenDevice({.threads = static_cast<int>(settings.threads),
                       .streams = static_cast<int>(2 * settings.most_workers()),  // Brief and long.
                       .instruction_set = settings.instruction_set,
                       .memory_limit = settings.host_memory_limit}));

  const auto on_left_out = [&](const std::string& name, const std::string& cause) {
    devices.left_out_[name] = cause;
    Log(Level::kWarning, "GPU left out", {{"name", name}, {"cause", cause}});
  };
  const auto on_no_cache = [](const std::string& cause) {
    Log(Level::kWarning, "kernels will not be kept across restarts", {{"cause", cause}});
  };
  auto gpus = cuda::OpenDevices(settings.gpu_memory_limit, settings.host_memory_limit,
                                {settings.threads, KernelCacheFolder(), on_left_out, on_no_cache});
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
  const std::string_view in_full = name == "cuda" ? "cuda:0" : name;
  std::vector<std::string> names;
  for (const auto& device : devices_) {
    if (device->name() == in_full) return device.get();
    names.push_back(device->name());
  }
  std::string why = "tensord runs on cpu, cuda and cuda:N only";
  if (const auto unusable = left_out_.find(in_full); unusable != left_out_.end()) {
    why = unusable->second;
  } else if (in_full.starts_with("cuda:")) {
    why = why_no_gpu_.empty() ? "no GPU has that number" : why_no_gpu_;
  }
  return Error(Reason::kDeviceNotFound, "no device {}: {}; this server has: {}", Quote(name), why,
               fmt::join(names, ", "));
}

}  // namespace tensord
