#include "kernels/core/buffer.h"

#include <sys/mman.h>

namespace tensord {

BufferPtr Buffer::OnHeap(size_t size) {
  void* data = ::operator new(size);
  // Faulting in small pages takes longer than receiving their bytes.
  void* pages = data;
  if (size_t rest = size; std::align(kHugePage, kHugePage, pages, rest) != nullptr) {
    madvise(pages, rest / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return std::make_shared<Buffer>(data, size, Place::kHeap, [data] { ::operator delete(data); });
}

bool Buffer::Watch(std::function<void()> on_change) {
  auto* const watcher = new std::function(std::move(on_change));
  std::function<void()>* none = nullptr;
  if (watcher_.compare_exchange_strong(none, watcher)) return true;
  delete watcher;
  return false;
}

void Buffer::CallWatcher() {
  const std::unique_ptr<std::function<void()>> watcher(watcher_.exchange(nullptr));
  (*watcher)();
}

}  // namespace tensord
