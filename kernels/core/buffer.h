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
  enum class Place { kHost, kDevice };

  // `release` runs on whichever thread drops the last reference.
  Buffer(void* data, size_t size, Place place, std::function<void()> release)
      : data_(static_cast<std::byte*>(data)),
        size_(size),
        place_(place),
        release_(std::move(release)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release_(); }

  // Uninitialised host memory that counts against no budget.
  static BufferPtr OnHeap(size_t size) {
    void* data = ::operator new(size);
    return std::make_shared<Buffer>(data, size, Place::kHost, [data] { ::operator delete(data); });
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool on_host() const { return place_ == Place::kHost; }

 private:
  std::byte* data_;
  size_t size_;
  Place place_;
  std::function<void()> release_;
};

}  // namespace tensord
