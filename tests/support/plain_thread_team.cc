// Takes oneTBB's place under TSan, which cannot see how that synchronises.
#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "kernels/cpu/thread_team.h"

namespace tensord::cpu {

struct ThreadTeam::Arena {
  int threads;
};

ThreadTeam::ThreadTeam(int threads, int /*callers*/) : arena_(new Arena{threads}) {}

ThreadTeam::~ThreadTeam() = default;

void ThreadTeam::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = 0; (index = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
      body(index, index + 1);
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t helper = 1; helper < std::min<int64_t>(arena_->threads, count); ++helper) {
    helpers.emplace_back(work);
  }
  work();
}

}  // namespace tensord::cpu
