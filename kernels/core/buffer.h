// A block of memory, on the host or on a device.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace tensord {

class Buffer;
using BufferPtr = std::shared_ptr<Buffer>;

// Written only by one who controls all its owners, so any other owner may read it at any time.
class Buffer {
 public:
  // kHeap is host memory that no device manages and no Account pays for.
  enum class Place { kHeap, kHost, kDevice };
  // Who pays for it. A tensor of the operator's that has been replaced passes to those who keep it.
  // A model's weight is the operator's too, but no session may keep it.
  enum class Owner { kTenant, kOperator, kKeepers, kModel };

  // `release` runs on whichever thread drops the last reference.
  Buffer(void* data, size_t size, Place place, std::function<void()> release)
      : data_(static_cast<std::byte*>(data)),
        size_(size),
        place_(place),
        release_(std::move(release)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    NoteChange();
    release_();
  }

  // Uninitialised.
  static BufferPtr OnHeap(size_t size);

  // A stretch of `whole`, which it keeps alive.
  static BufferPtr Part(const BufferPtr& whole, size_t offset, size_t size) {
    return std::make_shared<Buffer>(whole->data_ + offset, size, whole->place_, [whole] {});
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  Place place() const { return place_; }
  bool on_host() const { return place_ != Place::kDevice; }

  Owner owner() const { return owner_; }
  void set_owner(Owner owner) { owner_ = owner; }
  // Whether it is, or has been, one of the operator's tensors.
  bool is_shared() const { return owner_ != Owner::kTenant; }

  // Has `on_change` called once, before the buffer is next written or freed. Returns false if it
  // has a watcher already.
  bool Watch(std::function<void()> on_change);
  // By one who is about to write.
  void NoteChange() {
    if (watcher_.load(std::memory_order_relaxed) != nullptr) CallWatcher();
  }

 private:
  void CallWatcher();

  std::byte* data_;
  size_t size_;
  Place place_;
  std::atomic<Owner> owner_ = Owner::kTenant;
  std::function<void()> release_;
  // Owned.
  std::atomic<std::function<void()>*> watcher_ = nullptr;
};

// Whether exactly so many pointers own the buffer. If the caller controls them all, it may write.
inline bool HasOwners(const BufferPtr& buffer, size_t count) {
  if (static_cast<size_t>(buffer.use_count()) != count) return false;
  // Unlike use_count, dropping a copy orders this after the reads of those who let go before.
  BufferPtr(buffer).reset();
  return true;
}

inline constexpr size_t kHugePage = 2 << 20;
// A tensor of this many bytes has left the cache before it is read, so is best written past it.
inline constexpr size_t kBeyondTheCache = 16 << 20;

}  // namespace tensord
