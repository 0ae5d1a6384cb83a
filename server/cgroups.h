// What a container or a service manager lets this process use.
#pragma once

#include <filesystem>
#include <limits>

namespace tensord {

struct CgroupLimits {
  double bytes = std::numeric_limits<double>::infinity();
  double cores = std::numeric_limits<double>::infinity();
};

// The lowest of its control groups and of those above them, in version 1 or 2.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

}  // namespace tensord
