// A block of memory, on the host or on a device.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

namespace tensord {

class Buffer;
using BufferPtr = std::shared_ptr<Buffer>;

// Written only by its sole owner. Once shared it never changes, so any thread may read it.
class Buffer {
 public:
  // kHeap is host memory that no device manages and no Account pays for.
  enum class Place { kHeap, kHost, kDevice };

  // `release` runs on whichever thread drops the last reference.
  Buffer(void* data, size_t size, Place place, std::function<void()> release)
      : data_(static_cast<std::byte*>(data)),
        size_(size),
        place_(place),
        release_(std::move(release)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release_(); }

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

  // Whether it is one of the operator's tensors, which count against no tenant.
  bool is_shared() const { return is_shared_; }
  void MarkShared() { is_shared_ = true; }

 private:
  std::byte* data_;
  size_t size_;
  Place place_;
  bool is_shared_ = false;
  std::function<void()> release_;
};

inline constexpr size_t kHugePage = 2 << 20;
// A tensor of this many bytes has left the cache before it is read, so is best written past it.
inline constexpr size_t kBeyondTheCache = 16 << 20;

}  // namespace tensord
