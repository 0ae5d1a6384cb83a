#include "kernels/cpu/packed_weights.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <unordered_map>
#include <utility>

namespace tensord::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Of one buffer, such as the layers of a stack of weights.
constexpr size_t kMostViews = 256;
// Only a copy that has been unused for this long gives way to a new one. A model that does not fit
// would otherwise be packed anew on each pass.
constexpr std::chrono::seconds kStale{10};

struct Entry {
  PackedWeights::Key key;
  BufferPtr copy;
  Clock::time_point used;
  bool is_being_packed = false;
};

}  // namespace

struct PackedWeights::State {
  Mutex mutex;
  // The most recently used entry of each list is the first.
  std::unordered_map<const Buffer*, std::list<Entry>> entries ABSL_GUARDED_BY(mutex);
  // Of the copies. It changes only under the lock.
  std::atomic<size_t> bytes = 0;

  void Drop(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (entry.copy != nullptr) bytes -= std::exchange(entry.copy, nullptr)->size();
  }

  void Forget(const Buffer* source) {
    const Lock lock(mutex);
    for (Entry& entry : entries[source]) Drop(entry);
    entries.erase(source);
  }

  // Drops copies that were last used before then, oldest first, while `is_tight`.
  void Shrink(Clock::time_point before, absl::FunctionRef<bool()> is_tight)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!is_tight()) return;
    std::vector<Entry*> old;
    for (auto& [source, views] : entries) {
      for (Entry& entry : views) {
        if (entry.copy != nullptr && entry.used < before) old.push_back(&entry);
      }
    }
    std::ranges::sort(old, {}, &Entry::used);
    for (size_t i = 0; i < old.size() && is_tight(); ++i) Drop(*old[i]);
  }
};

PackedWeights::PackedWeights(BufferPool& pool) : pool_(pool), state_(std::make_shared<State>()) {}

PackedWeights::~PackedWeights() { Clear(); }

BufferPtr PackedWeights::Find(Buffer& source, const Key& key, size_t bytes,
                              absl::FunctionRef<bool(std::byte*)> pack) {
  const Clock::time_point now = Clock::now();
  Lock lock(state_->mutex);
  if (!state_->entries.contains(&source)) {
    const auto forget = [weak = std::weak_ptr(state_), buffer = &source] {
      if (const auto state = weak.lock()) state->Forget(buffer);
    };
    if (!source.Watch(forget)) return nullptr;
  }
  std::list<Entry>& views = state_->entries[&source];
  const auto entry = std::ranges::find(views, key, &Entry::key);
  if (entry == views.end()) {
    if (views.size() >= kMostViews && !views.back().is_being_packed) {
      state_->Drop(views.back());
      views.pop_back();
    }
    views.push_front({key, nullptr, now});
    return nullptr;
  }
  views.splice(views.begin(), views, entry);
  entry->used = now;
  if (entry->copy != nullptr || entry->is_being_packed) return entry->copy;

  const auto is_tight = [&] { return state_->bytes + 2 * bytes > pool_.idle_bytes(); };
  state_->Shrink(now - kStale, is_tight);
  if (is_tight()) return nullptr;
  absl::StatusOr<BufferPtr> copy = pool_.Allocate(bytes, Account::Unlimited());
  if (!copy.ok()) return nullptr;
  entry->is_being_packed = true;
  lock.unlock();
  const bool is_whole = pack((*copy)->data());
  lock.lock();
  entry->is_being_packed = false;
  if (!is_whole) return nullptr;
  state_->bytes += bytes;
  return entry->copy = *std::move(copy);
}

void PackedWeights::MakeRoom(size_t coming) {
  const auto is_tight = [&] {
    return state_->bytes > 0 && state_->bytes + coming > pool_.idle_bytes();
  };
  if (!is_tight()) return;
  const Lock lock(state_->mutex);
  state_->Shrink(Clock::time_point::max(), is_tight);
}

void PackedWeights::Clear() {
  const Lock lock(state_->mutex);
  state_->Shrink(Clock::time_point::max(), [] { return true; });
}

}  // namespace tensord::cpu
