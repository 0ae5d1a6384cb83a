#include "kernels/cpu/thread_team.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

namespace tensord::cpu {

struct ThreadTeam::Arena {
  Arena(int threads, int callers)
      : limit(tbb::global_control::max_allowed_parallelism, threads),
        arena(threads - 1 + callers, callers) {}

  tbb::global_control limit;
  tbb::task_arena arena;
};

ThreadTeam::ThreadTeam(int threads, int callers)
    : arena_(std::make_unique<Arena>(threads, callers)) {}

ThreadTeam::~ThreadTeam() = default;

void ThreadTeam::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 1) return body(0, 1);
  arena_->arena.execute([&] {
    // Isolated, or a caller that waits for its last piece could pick up another's long loop.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(tbb::blocked_range<int64_t>(0, count),
                        [&](const auto& range) { body(range.begin(), range.end()); });
    });
  });
}

}  // namespace tensord::cpu
