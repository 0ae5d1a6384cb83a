#include "server/process.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstring>

#include <absl/synchronization/mutex.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/cgroups.h"

namespace tensord {
namespace {

// Opening it is slow, and later there may be no descriptor left.
const int kMemoryStatistics = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);

}  // namespace

void TuneProcess() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, as on a full disk.
  // Debian builds Abseil with this check on, and gRPC takes dozens of its locks in each call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Only the first arena both keeps more than 64 MiB and gives all of it back to malloc_trim.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

void ReleaseFreePages() { malloc_trim(0); }

size_t ResidentBytes() {
  std::array<char, 64> text{};
  if (pread(kMemoryStatistics, text.data(), text.size() - 1, 0) <= 0) return 0;
  return std::strtoull(std::strchr(text.data(), ' '), nullptr, 10) * sysconf(_SC_PAGESIZE);
}

std::string UserFolder(const char* variable, const std::string& below_home) {
  for (const auto& [name, below] :
       {std::pair{variable, std::string()}, {"HOME", '/' + below_home}}) {
    const char* base = std::getenv(name);
    if (base != nullptr && *base == '/') return base + below + "/tensord";
  }
  return "";
}

size_t MaxOpenFiles() { return sysconf(_SC_OPEN_MAX); }

size_t HostMemory() {
  const auto machine = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return static_cast<size_t>(std::min(machine, ReadCgroupLimits().bytes));
}

size_t HostCores() {
  cpu_set_t allowed;
  const auto cores = static_cast<double>(sched_getaffinity(0, sizeof allowed, &allowed) == 0
                                             ? CPU_COUNT(&allowed)
                                             : sysconf(_SC_NPROCESSORS_ONLN));
  return static_cast<size_t>(std::min(cores, std::ceil(ReadCgroupLimits().cores)));
}

}  // namespace tensord
