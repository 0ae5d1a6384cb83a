// The server's devices, by the names that callers use.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/device.h"
#include "server/settings.h"

namespace tensord {

class Devices {
 public:
  static absl::StatusOr<Devices> Open(const Settings& settings);

  // The CPU, then each GPU: in the order of their memories' numbers.
  std::span<const std::unique_ptr<Device>> all() const { return devices_; }
  // The first GPU, else the CPU.
  Device& preferred() const { return *devices_[devices_.size() > 1 ? 1 : 0]; }
  // An empty name gives the preferred one. No other name ever falls back.
  absl::StatusOr<Device*> Find(std::string_view name) const;

 private:
  std::vector<std::unique_ptr<Device>> devices_;
  std::string why_no_gpu_;
};

}  // namespace tensord
