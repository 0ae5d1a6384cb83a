// Each primitive on the CPU.
#pragma once

#include <algorithm>
#include <stop_token>

#include <absl/container/inlined_vector.h>

#include "kernels/core/kernel.h"
#include "kernels/cpu/thread_team.h"
#include "kernels/cpu/vector_kernels.h"

namespace tensord::cpu {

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
    team.ParallelFor(DivideRoundingUp(items, grain), [&](int64_t index) {
      if (!stop.stop_requested()) body(index * grain, std::min(grain, items - index * grain));
    });
  }
};

void Compute(const Map& map, const Job& job);
void Compute(const Scatter& scatter, const Job& job);
void Compute(const Reduce& reduce, const Job& job);
void Compute(const Scan& scan, const Job& job);
void Compute(const Sort& sort, const Job& job);
void Compute(const Merge& merge, const Job& job);
void Compute(const Matmul& matmul, const Job& job);

// A kernel of several stages.
void ComputeRows(const Job& job);

// Our own threads share out a product's tiles.
void KeepBlasOnItsCallersThread();

}  // namespace tensord::cpu
