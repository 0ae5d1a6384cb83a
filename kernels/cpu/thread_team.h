// The threads that all requests share. This is the only place that knows oneTBB.
#pragma once

#include <cstdint>
#include <memory>

#include <absl/functional/function_ref.h>

namespace tensord::cpu {

class ThreadTeam {
 public:
  // A loop runs on its caller and up to `threads - 1` helpers. Up to `callers` loops run at once,
  // none waiting for another to end.
  ThreadTeam(int threads, int callers);
  ~ThreadTeam();

  // Calls `body` with ranges that cover the indices below `count`, and returns when all calls have.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t begin, int64_t end)> body);

 private:
  struct Arena;
  std::unique_ptr<Arena> arena_;
};

}  // namespace tensord::cpu
