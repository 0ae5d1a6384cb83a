// Right operands of products that are used again and again, kept in the form that a Multiplier
// reads. They take only memory that no tensor wants, so nobody pays for them and no request waits.
#pragma once

#include <cstdint>
#include <memory>

#include <absl/functional/function_ref.h>

#include "kernels/core/dtype.h"
#include "kernels/core/layout.h"
#include "kernels/core/memory.h"

namespace tensord::cpu {

// Thread-safe. A copy goes when its tensor is written or freed.
class PackedWeights {
 public:
  // All that decides a copy's contents, besides those of the buffer.
  struct Key {
    DType dtype;
    Layout layout;
    int64_t format;
    int64_t depth;
    bool operator==(const Key&) const = default;
  };

  // `pool` outlives it.
  explicit PackedWeights(BufferPool& pool);
  ~PackedWeights();

  // Null the first time that it is asked, since most operands are used once, and whenever there is
  // no room. `pack` fills a new copy, and returns false if it was stopped.
  BufferPtr Find(Buffer& source, const Key& key, size_t bytes,
                 absl::FunctionRef<bool(std::byte*)> pack);

  // Drops copies until they take at most half of what tensors leave, once those have `coming` more.
  void MakeRoom(size_t coming);
  void Clear();

 private:
  struct State;

  BufferPool& pool_;
  // Buffers may outlive the device.
  std::shared_ptr<State> state_;
};

}  // namespace tensord::cpu
