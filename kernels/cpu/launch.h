// Each primitive on the CPU: what is chosen for it once, and what each launch is given.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <stop_token>

#include "kernels/core/device.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/packed_weights.h"
#include "kernels/cpu/thread_team.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

// The elements that are computed at once, and should stay in cache while they are used.
inline constexpr int64_t kBand = 16384;
// The same for elements that are only read where they lie, and so need not stay.
inline constexpr int64_t kBandInPlace = 8 * kBand;

inline bool NoneIsTrue(const std::byte* bools, int64_t count) {
  return std::memchr(bools, 1, count) == nullptr;
}

// A result that replaces an input is in the cache already.
inline bool IsWorthStreaming(const Kernel& kernel) {
  const MapProgram& program = kernel.stages.back().program;
  return !kernel.in_place && program.count * SizeOf(program.result_dtype()) >= kBeyondTheCache;
}

// One run of a kernel.
struct Launch {
  const Stage& stage;  // The last.
  std::span<const std::byte* const> buffers;
  std::byte* output;  // The first.
  const Addresses& addresses;
  const VectorKernels& kernels;
  ThreadTeam& team;
  const std::stop_token& stop;

  // Calls `body(first, count)` for ranges that cover `items`, each of which takes about `work`
  // operations. A range is long enough to be worth a thread, and short enough that a stop is
  // noticed in milliseconds.
  template <class Body>
  void InParallel(int64_t items, int64_t work, const Body& body) const {
    const int64_t grain = std::max<int64_t>((int64_t{1} << 17) / work, 1);
    if (items <= grain) {
      body(0, items);
      return kernels.loops.end_streaming();
    }
    team.ParallelFor(DivideRoundingUp(items, grain), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end && !stop.stop_requested(); ++index) {
        body(index * grain, std::min(grain, items - index * grain));
      }
      kernels.loops.end_streaming();
    });
  }

  // To the result. If it `streams`, in whole cache lines.
  void Write(int64_t at, const void* bytes, int64_t count, bool streams) const {
    if (streams) return kernels.loops.stream(output + at, bytes, count);
    std::memcpy(output + at, bytes, count);
  }
};

// A kernel with all its choices made. It refers to the kernel and the processor.
struct Prepared {
  std::function<void(const Launch&)> run;
  size_t workspace_bytes = 0;
};

struct Processor {
  VectorKernels kernels;
  int threads;
  PackedWeights& weights;
};

// Each takes a kernel whose only stage is that primitive.
Prepared Prepare(const Map& map, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Scatter& scatter, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Concatenate& concatenate, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Check& check, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Reduce& reduce, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Scan& scan, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Sort& sort, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Merge& merge, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Matmul& matmul, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Accumulate& accumulate, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Factor& factor, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Substitute& substitute, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Fourier& fourier, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Convolve& convolve, const Kernel& kernel, const Processor& processor);
Prepared Prepare(const Attend& attend, const Kernel& kernel, const Processor& processor);

// A kernel of several stages.
Prepared PrepareRows(const Kernel& kernel, const Processor& processor);

// A map that only turns matrices.
bool IsTransposition(const MapProgram& program);
Prepared PrepareTransposition(const Kernel& kernel);

// Our own threads share out a product's tiles.
void KeepBlasOnItsCallersThread();

}  // namespace tensord::cpu
