// The graphs and plans that the server remembers. Each is known only to the tenant that sent it,
// and counts against that tenant's memory.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include <absl/strings/str_cat.h>

#include "kernels/core/lru_cache.h"
#include "server/runtime/admission.h"

namespace tensord {

struct Plan;
struct Program;

// Thread-safe.
template <class T>
class TenantCache {
 public:
  TenantCache(size_t capacity, Admission& admission) : admission_(admission), entries_(capacity) {}

  // Null if absent.
  std::shared_ptr<const T> Find(const std::string& tenant, std::string_view key) {
    const std::shared_ptr<Entry> entry = entries_.Find(Qualified(tenant, key));
    if (entry == nullptr) return nullptr;
    ++hits_;
    return entry->value;
  }

  // Keeps it if there is room.
  std::shared_ptr<const T> Insert(const std::string& tenant, std::string_view key, T value) {
    ++misses_;
    const size_t cost = kEntryBytes + tenant.size() + key.size() + value.Footprint();
    auto shared = std::make_shared<const T>(std::move(value));
    if (std::shared_ptr<void> charge = admission_.ChargeForCache(tenant, cost)) {
      entries_.Insert(Qualified(tenant, key),
                      std::make_shared<Entry>(Entry{shared, std::move(charge)}), cost);
    }
    return shared;
  }

  void Clear(const std::string& tenant) { entries_.Erase(Qualified(tenant, "")); }

  size_t bytes() const { return entries_.total_cost(); }
  size_t hits() const { return hits_; }
  size_t misses() const { return misses_; }

 private:
  static constexpr size_t kEntryBytes = 384;

  struct Entry {
    std::shared_ptr<const T> value;
    std::shared_ptr<void> charge;
  };

  static std::string Qualified(const std::string& tenant, std::string_view key) {
    return absl::StrCat(tenant.size(), " ", tenant, absl::string_view(key.data(), key.size()));
  }

  Admission& admission_;
  LruCache<Entry> entries_;
  std::atomic<size_t> hits_ = 0;
  std::atomic<size_t> misses_ = 0;
};

struct Caches {
  Caches(size_t capacity, Admission& admission)
      : graphs(capacity / 2, admission), plans(capacity / 2, admission) {}

  void Clear(const std::string& tenant) {
    graphs.Clear(tenant);
    plans.Clear(tenant);
  }

  TenantCache<Program> graphs;  // By id.
  TenantCache<Plan> plans;      // By program, segment, device and input types.
};

}  // namespace tensord
