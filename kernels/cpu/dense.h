// Dense matrices, and the few operations that decompositions are built from. Each shares its tiles
// out among threads and leaves a tile to BLAS. Tiles follow from shapes alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <stop_token>
#include <tuple>

#include <absl/functional/function_ref.h>

#include "kernels/cpu/thread_team.h"

// Calls X with each type that BLAS and LAPACK have routines for.
#define TENSORD_BLAS_TYPES(X) X(float) X(double) X(std::complex<float>) X(std::complex<double>)

namespace tensord::cpu {

template <class T>
using RealOf = decltype(std::real(T()));
template <class T>
inline constexpr bool kIsComplex = sizeof(T) != sizeof(RealOf<T>);

template <class T>
T Conjugated(T x) {
  if constexpr (kIsComplex<T>) return std::conj(x);
  return x;
}

// As good as the modulus for choosing a pivot, and cheaper.
template <class T>
RealOf<T> SizeOfPivot(T x) {
  if constexpr (kIsComplex<T>) return std::abs(x.real()) + std::abs(x.imag());
  return std::abs(std::real(x));
}

template <class T>
void AddMultiple(const T* x, int64_t count, T factor, T* y) {
  for (int64_t i = 0; i < count; ++i) y[i] += x[i] * factor;
}

// Of four routines with the prefixes s, d, c and z, the one for T.
template <class T, class... Routines>
constexpr auto RoutineFor(Routines... routines) {
  return std::get<2 * kIsComplex<T> + sizeof(RealOf<T>) / 8>(std::tuple(routines...));
}

// A view. It is column-major unless it is transposed, and its extents and stride fit 32 bits.
template <class T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t stride = rows;
  bool transposed = false;
  // Only of one that is read.
  bool conjugated = false;

  int64_t down() const { return transposed ? stride : 1; }
  int64_t across() const { return transposed ? 1 : stride; }
  double size() const { return static_cast<double>(rows) * static_cast<double>(columns); }

  // As it is stored.
  T& operator()(int64_t i, int64_t j) const { return data[i * down() + j * across()]; }
  T At(int64_t i, int64_t j) const {
    return conjugated ? Conjugated((*this)(i, j)) : (*this)(i, j);
  }

  Matrix Part(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i * down() + j * across(), height, width, stride, transposed, conjugated};
  }
  Matrix From(int64_t i, int64_t j) const { return Part(i, j, rows - i, columns - j); }
  Matrix Rows(int64_t first, int64_t count) const { return Part(first, 0, count, columns); }
  Matrix Columns(int64_t first, int64_t count) const { return Part(0, first, rows, count); }
  Matrix Transposed() const { return {data, columns, rows, stride, !transposed, conjugated}; }
  Matrix Adjoint() const {
    return {data, columns, rows, stride, !transposed, kIsComplex<T> && !conjugated};
  }
};

// The columns of a tile: enough that BLAS spends little on packing the other operand for each.
inline constexpr int64_t kTileWidth = 192;

// The size of tiles of at most about `most` that cover `extent`: one, or an even number of them.
inline int64_t TileOf(int64_t extent, int64_t most) {
  if (extent <= most) return std::max<int64_t>(extent, 1);
  const int64_t pairs = (extent + 2 * most - 1) / (2 * most);
  return (extent + 16 * pairs - 1) / (16 * pairs) * 8;
}

// The threads that work on one matrix. Work is counted in the multiplications of a matrix product.
//
// After a stop, tasks are skipped. So whatever would not be safe on unfinished results, such as an
// iteration or the use of an index, asks `stopped` first.
class Crew {
 public:
  // What it takes to read one element of a matrix that is used only once.
  static constexpr double kWorkPerRead = 8;

  Crew(ThreadTeam& team, const std::stop_token& stop) : team_(&team), stop_(&stop) {}

  bool stopped() const { return stop_->stop_requested(); }

  // For one of `tasks` that run at once. It shares out only what would take milliseconds.
  Crew Among(int64_t tasks) const {
    Crew crew = *this;
    if (tasks > 1) crew.least_shared_ = 0x1p27;
    return crew;
  }

  // Into how many pieces to cut `work` if each piece costs something, such as a sum of its own.
  int64_t PiecesFor(double work) const { return work < least_shared_ ? 1 : ManyPiecesFor(work); }

  // Begins the tasks in order. `work` is that of all.
  template <class Task>
  void Each(int64_t count, double work, const Task& task) const {
    if (count > 1 && work >= least_shared_) return Share(count, task);
    for (int64_t index = 0; index < count && !stopped(); ++index) task(index);
  }

  // Calls `task(first, count)` for tiles of at most about `most`.
  template <class Task>
  void Tiles(int64_t extent, int64_t most, double work, const Task& task) const {
    const int64_t tile = TileOf(extent, most);
    Each(extent <= most ? std::min<int64_t>(extent, 1) : (extent + tile - 1) / tile, work,
         [&](int64_t index) { task(index * tile, std::min(tile, extent - index * tile)); });
  }

  // Calls `task(j)` for each column of `a`, which it passes over about once.
  template <class T, class Task>
  void EachColumn(const Matrix<T>& a, const Task& task) const {
    Tiles(a.columns, 8 + (1 << 15) / (a.rows + 1), a.size() * kWorkPerRead,
          [&](int64_t first, int64_t count) {
            for (int64_t j = first; j < first + count; ++j) task(j);
          });
  }

 private:
  int64_t ManyPiecesFor(double work) const;
  void Share(int64_t count, absl::FunctionRef<void(int64_t)> task) const;

  ThreadTeam* team_;
  const std::stop_token* stop_;
  // About ten microseconds.
  double least_shared_ = 0x1p19;
};

// What a product does to the matrix that takes it.
enum class Product { kReplaces, kIsAdded, kIsSubtracted };

struct Triangle {
  bool lower;
  bool unit_diagonal = false;
};

template <class T>
struct Dense {
  static void Multiply(const Crew& crew, Matrix<T> a, Matrix<T> b, Product product, Matrix<T> c);

  // Replaces b by the solution of a @ x = b.
  static void Substitute(const Crew& crew, Matrix<T> a, Triangle triangle, Matrix<T> b);

  // Subtracts adjoint(a) @ a from the upper triangle of c. Both are column-major.
  static void SubtractGram(Matrix<T> a, Matrix<T> c);

  // Adds a @ x to y, for a Hermitian matrix that is 0 but for the columns `a` and their mirror
  // image. They begin at the diagonal, and only what lies on it and below is read.
  static void AddHermitianProduct(Matrix<T> a, const T* x, T* y);
};

// Factors the first k of n columns a panel at a time, by `factor(crew, first, count)`, until that
// returns false. `update(crew, panel's first, panel's count, first, count)` brings a panel to bear
// on later columns. The next panel is updated first, and factored while the rest is updated.
template <class Factor, class Update>
bool ByPanels(const Crew& crew, int64_t k, int64_t n, int64_t width, double size,
              const Factor& factor, const Update& update) {
  bool succeeded = factor(crew, 0, std::min(width, k));
  for (int64_t panel = 0; panel < k && succeeded && !crew.stopped(); panel += width) {
    const int64_t count = std::min(width, k - panel);
    const int64_t next = panel + count;
    const int64_t ahead = std::min(width, k - next);
    const int64_t rest = next + ahead;
    const int64_t tile = TileOf(n - rest, kTileWidth);
    const int64_t leading = ahead > 0 ? 1 : 0;
    const int64_t tasks = leading + (n - rest + tile - 1) / tile;
    const Crew own = crew.Among(tasks);
    crew.Each(tasks, size * static_cast<double>(count), [&](int64_t index) {
      if (index < leading) {
        update(own, panel, count, next, ahead);
        succeeded = factor(own, next, ahead);
      } else {
        const int64_t first = rest + (index - leading) * tile;
        update(own, panel, count, first, std::min(tile, n - first));
      }
    });
  }
  return succeeded;
}

}  // namespace tensord::cpu
