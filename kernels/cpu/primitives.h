// Each primitive on the CPU.
#pragma once

#include <algorithm>
#include <cstring>
#include <stop_token>

#include <absl/container/inlined_vector.h>

#include "kernels/core/buffer.h"
#include "kernels/core/kernel.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/thread_team.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

// The elements that are computed at once, and should stay in cache while they are used.
inline constexpr int64_t kBand = 16384;

inline bool NoneIsTrue(const std::byte* bools, int64_t count) {
  return std::memchr(bools, 1, count) == nullptr;
}

// One run of a kernel.
struct Job {
  const Kernel& kernel;
  const Stage& stage;  // The last.
  absl::InlinedVector<const std::byte*, 4> buffers;
  std::byte* output;
  const VectorKernels& kernels;
  ThreadTeam& team;
  const std::stop_token& stop;

  // Calls `body(first, count)` for ranges that cover `items`, each of which takes about `work`
  // operations. A range is long enough to be worth a thread, and short enough that a stop is
  // noticed in milliseconds.
  template <class Body>
  void InParallel(int64_t items, int64_t work, const Body& body) const {
    const int64_t grain = std::max<int64_t>((int64_t{1} << 17) / work, 1);
    team.ParallelFor(DivideRoundingUp(items, grain), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end && !stop.stop_requested(); ++index) {
        body(index * grain, std::min(grain, items - index * grain));
      }
      kernels.loops.end_streaming();
    });
  }

  // A result that replaces an input is in the cache already.
  bool IsWorthStreaming() const {
    const size_t size = SizeOf(stage.program.result_dtype());
    return stage.program.count * size >= kBeyondTheCache &&
           std::ranges::count(buffers, output) == 0 &&
           reinterpret_cast<uintptr_t>(output) % kCacheLine == 0;
  }

  // To the result. If it `streams`, in whole cache lines.
  void Write(int64_t at, const void* bytes, int64_t count, bool streams) const {
    if (streams) return kernels.loops.stream(output + at, bytes, count);
    std::memcpy(output + at, bytes, count);
  }
};

void Compute(const Map& map, const Job& job);
void Compute(const Scatter& scatter, const Job& job);
void Compute(const Reduce& reduce, const Job& job);
void Compute(const Scan& scan, const Job& job);
void Compute(const Sort& sort, const Job& job);
void Compute(const Merge& merge, const Job& job);
void Compute(const Matmul& matmul, const Job& job);

// A map that only turns matrices.
bool IsTransposition(const MapProgram& program);
void Transpose(const Job& job);

// A kernel of several stages.
void ComputeRows(const Job& job);

// Our own threads share out a product's tiles.
void KeepBlasOnItsCallersThread();

}  // namespace tensord::cpu
