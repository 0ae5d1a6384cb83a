// Working memory that each thread keeps for itself. No use needs more than a few mebibytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cpu/lookahead.h"

namespace tensord::cpu {

enum class Use { kRegisters, kTile, kLeft, kRight, kPacked, kLibrary };

// Aligned to a cache line, and good until the thread next asks for the same use.
template <Use kUse = Use::kTile>
std::byte* Scratch(size_t bytes) {
  struct alignas(kCacheLine) CacheLine {
    std::byte bytes[kCacheLine];  // NOLINT(modernize-avoid-c-arrays)
  };
  thread_local std::vector<CacheLine> lines;
  if (lines.size() * sizeof(CacheLine) <= bytes)
    lines = std::vector<CacheLine>(bytes / sizeof(CacheLine) + 1);
  return lines.data()->bytes;
}

}  // namespace tensord::cpu
