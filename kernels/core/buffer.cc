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

}  // namespace tensord
