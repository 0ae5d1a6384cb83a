// Memory that is wanted soon. A little is asked for beside each piece of arithmetic, so that
// neither waits for the other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <absl/container/inlined_vector.h>

namespace tensord::cpu {

inline constexpr int64_t kCacheLine = 64;

// As far as the L2 cache. Inlined, or GCC takes it for pure and drops the call.
[[gnu::always_inline]] inline void Prefetch(const std::byte* start, int64_t bytes) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i, 0, 2);
}

class Lookahead {
 public:
  // What is added is spread over the computing of so many elements.
  explicit Lookahead(int64_t elements) : elements_(std::max<int64_t>(elements, 1)) {}

  // The last is fetched first.
  void Add(const std::byte* start, int64_t bytes) {
    ranges_.push_back({start, start + bytes});
    bytes_per_element_ += static_cast<float>(bytes) / static_cast<float>(elements_);
  }

  // That many elements are about to be computed.
  void Advance(int64_t count) {
    for (int64_t due = BytesFor(count); due > 0 && !ranges_.empty();) {
      const std::span next = Take(due);
      Prefetch(next.data(), std::ssize(next));
      due -= std::ssize(next);
    }
  }

  int64_t BytesFor(int64_t count) const {
    return static_cast<int64_t>(static_cast<float>(count) * bytes_per_element_);
  }

  // About that many bytes, or the rest of their range, for a loop that fetches them as it goes.
  std::span<const std::byte> Take(int64_t bytes) {
    if (ranges_.empty()) return {};
    Range& range = ranges_.back();
    bytes = std::min((bytes + kCacheLine - 1) & -kCacheLine, range.end - range.next);
    const std::span next(std::exchange(range.next, range.next + bytes), bytes);
    if (range.next == range.end) ranges_.pop_back();
    return next;
  }

 private:
  struct Range {
    const std::byte* next;
    const std::byte* end;
  };

  int64_t elements_;
  float bytes_per_element_ = 0;
  absl::InlinedVector<Range, 6> ranges_;
};

}  // namespace tensord::cpu
