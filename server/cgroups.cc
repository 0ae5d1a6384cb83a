#include "server/cgroups.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace tensord {
namespace {

namespace fs = std::filesystem;

// No limit is written as "max", which is no number, or as -1.
void Tighten(const fs::path& group, CgroupLimits& limits) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (double bytes = 0; std::ifstream(group / file) >> bytes) {
      limits.bytes = std::min(limits.bytes, bytes);
    }
  }
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, quota / period);
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream lines(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;  // None in version 2.
  std::string path;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, path)) {
    // In a container the top may be its own group, and the rest of the path not be there.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    Tighten(group, limits);
    for (const fs::path& part : fs::path(path).relative_path()) Tighten(group /= part, limits);
  }
  return limits;
}

}  // namespace tensord
