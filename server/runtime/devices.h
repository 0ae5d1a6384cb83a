// The server's devices, by the names that callers use.
#pragma once

#include <map>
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

  // The CPU, then each GPU that can be used: in the order of their memories' numbers.
  std::span<const std::unique_ptr<Device>> all() const { return devices_; }
  // The first GPU, else the CPU.
  Device& preferred() const { return *devices_[devices_.size() > 1 ? 1 : 0]; }
  // An empty name gives the preferred one. No other name ever falls back.
  absl::StatusOr<Device*> Find(std::string_view name) const;

 private:
  std::vector<std::unique_ptr<Device>> devices_;
  std::string why_no_gpu_;
  // The cause, for the name of each GPU that cannot be used.
  std::map<std::string, std::string, std::less<>> left_out_;
};

}  // namespace tensord
