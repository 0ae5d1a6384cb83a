// Triangular solves. Threads take the systems of a batch, and also share the work on a large one.
#include "kernels/cpu/dense.h"
#include "kernels/cpu/launch.h"

namespace tensord::cpu {
namespace {

template <class T>
void SolveAll(Triangle triangle, const Launch& launch) {
  const MapInput& a = launch.stage.operands[0];
  const MapInput& b = launch.stage.operands[1];
  const int64_t n = b.layout.shape[1];
  const int64_t k = b.layout.shape[2];
  const auto start_of = [&](const MapInput& x, int64_t index) {
    return reinterpret_cast<const T*>(launch.buffers[x.index]) + x.layout.offset +
           index * x.layout.strides[0];
  };
  const bool is_row_major = a.layout.strides[1] != 1;
  const Crew crew(launch.team, launch.stop);
  const int64_t work = std::min<int64_t>(n * k, 1 << 20) * n + 64;
  launch.InParallel(b.layout.shape[0], work, [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      const Matrix<T> turned{reinterpret_cast<T*>(launch.output) + index * n * k, k, n};
      const T* const given = start_of(b, index);
      crew.Tiles(n * k, 1 << 16, turned.size() * Crew::kWorkPerRead, [&](int64_t at, int64_t size) {
        std::copy_n(given + at, size, turned.data + at);
      });
      Dense<T>::Substitute(crew, {const_cast<T*>(start_of(a, index)), n, n, n, is_row_major},
                           triangle, turned.Transposed());
    }
  });
}

}  // namespace

Prepared Prepare(const Substitute& substitute, const Kernel& kernel,
                 const Processor& /*processor*/) {
  const Triangle triangle{substitute.lower, substitute.unit_diagonal};
#define TENSORD_CASE(T)                                   \
  if (kernel.stages[0].operands[0].dtype == DTypeOf<T>()) \
    return {std::bind_front(SolveAll<T>, triangle)};
  TENSORD_BLAS_TYPES(TENSORD_CASE)
  return {};
}

}  // namespace tensord::cpu
