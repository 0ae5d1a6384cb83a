#include "server/runtime/runtime.h"

#include <string>
#include <vector>

#include "server/process.h"

namespace tensord {
namespace {

std::vector<Admission::Memory> MemoriesOf(const Devices& devices) {
  std::vector<Admission::Memory> memories;
  for (const auto& device : devices.all()) {
    memories.push_back({device->name(), device->memory_limit()});
  }
  return memories;
}

}  // namespace

Runtime::Runtime(const Settings& settings, const Devices& devices)
    : settings(settings),
      devices(devices),
      admission(settings, MemoriesOf(devices),
                [this](const std::string& tenant) { caches.Clear(tenant); }),
      sessions(settings, devices, shared, admission, uptime),
      caches(settings.cache_size, admission) {}

void Runtime::Trim() const {
  for (const auto& device : devices.all()) device->Trim();
  ReleaseFreePages();
}

void Runtime::TrimIfTight(size_t coming) const {
  const size_t limit = settings.host_memory_limit;
  const size_t expected = ResidentBytes() + coming;
  // Trimming costs page faults later, so not for the sake of a little.
  if (expected > limit && expected > admission.Snapshot().memories[kHostMemory].used + limit / 8) {
    Trim();
    if (ResidentBytes() + coming <= limit) return;
    for (const auto& device : devices.all()) device->Evict();
    Trim();
  }
}

}  // namespace tensord
