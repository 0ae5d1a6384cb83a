// A thread-safe cache, bounded by the total cost of its entries.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "kernels/core/mutex.h"

namespace tensord {

// An evicted value lives until its last user lets go.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Null if absent.
  std::shared_ptr<T> Find(std::string_view key) {
    const Lock lock(mutex_);
    return Touch(key);
  }

  // Returns the value now known under `key`: an earlier one if there is one, else `value`, which
  // is not kept if it costs more than the whole capacity.
  std::shared_ptr<T> Insert(std::string key, std::shared_ptr<T> value, size_t cost) {
    std::list<Entry> evicted;  // Destroyed after the lock is released.
    const Lock lock(mutex_);
    if (std::shared_ptr<T> earlier = Touch(key)) return earlier;
    if (cost > capacity_) return value;
    while (cost > capacity_ - total_cost_) Evict(std::prev(entries_.end()), evicted);
    entries_.push_front({std::move(key), value, cost});
    index_.emplace(entries_.front().key, entries_.begin());
    total_cost_ += cost;
    return value;
  }

  // All whose keys begin with `prefix`.
  void Erase(std::string_view prefix) {
    std::list<Entry> evicted;
    const Lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      if (const auto entry = next++; entry->key.starts_with(prefix)) Evict(entry, evicted);
    }
  }

  size_t total_cost() const {
    const Lock lock(mutex_);
    return total_cost_;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<T> value;
    size_t cost;
  };

  void Evict(typename std::list<Entry>::iterator entry, std::list<Entry>& evicted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    total_cost_ -= entry->cost;
    index_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }

  std::shared_ptr<T> Touch(std::string_view key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  size_t capacity_;
  mutable Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Most recently used first.
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_
      ABSL_GUARDED_BY(mutex_);
  size_t total_cost_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensord
