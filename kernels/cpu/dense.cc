#include "kernels/cpu/dense.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <vector>

#include <cblas.h>

#include "kernels/cpu/symmetric_product.h"

namespace tensord::cpu {
namespace {

// A call to BLAS costs as much as plain loops take for this many multiplications. It also takes a
// lock, which threads with tiny matrices would contend for.
constexpr double kWorkPerCall = 256;

// BLAS takes a complex number by its address.
template <class T>
auto Argument(const T& number) {
  if constexpr (kIsComplex<T>) {
    return &number;
  } else {
    return number;
  }
}

CBLAS_TRANSPOSE OperationOf(bool transposed, bool conjugated) {
  if (conjugated) return transposed ? CblasConjTrans : CblasConjNoTrans;
  return transposed ? CblasTrans : CblasNoTrans;
}

template <class T>
void Write(Product product, T term, T& to) {
  to = product == Product::kReplaces ? term : product == Product::kIsAdded ? to + term : to - term;
}

// On one thread. `c` is column-major, or a single column.
template <class T>
void MultiplyTile(Matrix<T> a, Matrix<T> b, Product product, Matrix<T> c) {
  const int64_t k = a.columns;
  if (c.size() * static_cast<double>(k) <= kWorkPerCall) {
    for (int64_t j = 0; j < c.columns; ++j) {
      for (int64_t i = 0; i < c.rows; ++i) {
        T sum = 0;
        for (int64_t p = 0; p < k; ++p) sum += a.At(i, p) * b.At(p, j);
        Write(product, sum, c(i, j));
      }
    }
    return;
  }
  const T sign = product == Product::kIsSubtracted ? -1 : 1;
  const T one = 1;
  if (c.columns > 1) {
    const T kept = product == Product::kReplaces ? 0 : 1;
    return RoutineFor<T>(cblas_sgemm, cblas_dgemm, cblas_cgemm, cblas_zgemm)(
        CblasColMajor, OperationOf(a.transposed, a.conjugated),
        OperationOf(b.transposed, b.conjugated), c.rows, c.columns, k, Argument(sign), a.data,
        a.stride, b.data, b.stride, Argument(kept), c.data, c.stride);
  }
  std::vector<T> conjugates;
  if (b.conjugated) {
    conjugates.resize(k);
    for (int64_t p = 0; p < k; ++p) conjugates[p] = b.At(p, 0);
    b = {conjugates.data(), k, 1};
  }
  // Some versions of BLAS would multiply a NaN by 0.
  for (int64_t i = 0; product == Product::kReplaces && i < c.rows; ++i) c(i, 0) = 0;
  RoutineFor<T>(cblas_sgemv, cblas_dgemv, cblas_cgemv, cblas_zgemv)(
      CblasColMajor, OperationOf(a.transposed, a.conjugated), a.transposed ? k : a.rows,
      a.transposed ? a.rows : k, Argument(sign), a.data, a.stride, b.data, b.down(), Argument(one),
      c.data, c.down());
}

// For a small result of long sums. Each piece of them is taken apart.
template <class T>
void MultiplyInPieces(const Crew& crew, int64_t pieces, double work, const Matrix<T>& a,
                      const Matrix<T>& b, Product product, const Matrix<T>& c) {
  const int64_t size = c.rows * c.columns;
  std::vector<T> sums(pieces * size);
  crew.Each(pieces, work, [&](int64_t piece) {
    const int64_t first = a.columns * piece / pieces;
    const int64_t count = a.columns * (piece + 1) / pieces - first;
    MultiplyTile(a.Columns(first, count), b.Rows(first, count), Product::kIsAdded,
                 {&sums[piece * size], c.rows, c.columns});
  });
  for (int64_t piece = 1; piece < pieces; ++piece) {
    AddMultiple(&sums[piece * size], size, T(1), sums.data());
  }
  for (int64_t j = 0; j < c.columns; ++j) {
    for (int64_t i = 0; i < c.rows; ++i) Write(product, sums[j * c.rows + i], c(i, j));
  }
}

template <class T>
void SubstituteInTurn(Matrix<T> a, Triangle triangle, Matrix<T> b) {
  const int64_t n = a.rows;
  for (int64_t j = 0; j < b.columns; ++j) {
    for (int64_t step = 0; step < n; ++step) {
      const int64_t i = triangle.lower ? step : n - 1 - step;
      const int64_t first = triangle.lower ? 0 : i + 1;
      T rest = b(i, j);
      for (int64_t p = first; p < first + step; ++p) rest -= a.At(i, p) * b(p, j);
      b(i, j) = triangle.unit_diagonal ? rest : rest / a.At(i, i);
    }
  }
}

// By halves, so that nearly all of the work is in products, which are faster than BLAS's solves.
template <class T>
void SubstituteTile(const Crew& crew, const Matrix<T>& a, Triangle triangle, const Matrix<T>& b) {
  const int64_t n = a.rows;
  if (n > 16) {
    if (crew.stopped()) return;
    const int64_t half = TileOf(n, n - 1);
    const auto [first, count] =
        triangle.lower ? std::pair(int64_t{0}, half) : std::pair(half, n - half);
    const int64_t other = half - first;
    SubstituteTile(crew, a.Part(first, first, count, count), triangle, b.Rows(first, count));
    Dense<T>::Multiply(crew, a.Part(other, first, n - count, count), b.Rows(first, count),
                       Product::kIsSubtracted, b.Rows(other, n - count));
    return SubstituteTile(crew, a.Part(other, other, n - count, n - count), triangle,
                          b.Rows(other, n - count));
  }
  // BLAS multiplies by the diagonal's reciprocals, which a subnormal number does not have.
  bool in_turn = a.size() * static_cast<double>(b.columns) <= 2 * kWorkPerCall;
  for (int64_t i = 0; i < n && !triangle.unit_diagonal && !in_turn; ++i) {
    in_turn = !std::isnormal(SizeOfPivot(a(i, i)));
  }
  if (in_turn) return SubstituteInTurn(a, triangle, b);
  const bool turned = a.transposed != b.transposed;
  const T one = 1;
  RoutineFor<T>(cblas_strsm, cblas_dtrsm, cblas_ctrsm, cblas_ztrsm)(
      b.transposed ? CblasRowMajor : CblasColMajor, CblasLeft,
      triangle.lower != turned ? CblasLower : CblasUpper, OperationOf(turned, a.conjugated),
      triangle.unit_diagonal ? CblasUnit : CblasNonUnit, n, b.columns, Argument(one), a.data,
      a.stride, b.data, b.stride);
}

}  // namespace

int64_t Crew::ManyPiecesFor(double work) const {
  const double pieces = std::min(2.25 * std::sqrt(work / least_shared_), 64.0);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(pieces)));
}

void Crew::Share(int64_t count, absl::FunctionRef<void(int64_t)> task) const {
  std::atomic<int64_t> next = 0;
  team_->ParallelFor(count, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t index = 0; !stopped() && (index = next++) < count;) task(index);
  });
}

template <class T>
void Dense<T>::Multiply(const Crew& crew, Matrix<T> a, Matrix<T> b, Product product, Matrix<T> c) {
  if (c.columns > 1 && (c.transposed || c.rows == 1)) {
    std::tie(a, b, c) = std::tuple(b.Transposed(), a.Transposed(), c.Transposed());
  }
  const int64_t m = c.rows;
  const int64_t k = a.columns;
  const int64_t n = c.columns;
  const double work = a.size() * std::max(static_cast<double>(n), Crew::kWorkPerRead);
  const int64_t pieces = n == 0 ? 1 : crew.PiecesFor(work);
  if (pieces == 1) return MultiplyTile(a, b, product, c);
  // Whole columns are read faster than parts of them.
  const bool is_deep = n == 1 && !a.transposed ? m <= 4 * k : m * n <= 1 << 14 && k >= 16 * m;
  if (is_deep && k >= 16 * n) {
    return MultiplyInPieces(crew, std::min<int64_t>(pieces, 16), work, a, b, product, c);
  }
  const int64_t width = TileOf(n, std::min(kTileWidth, n > m ? n - 1 : n));
  const int64_t across = (n + width - 1) / width;
  const int64_t height = TileOf(
      m, n == 1 ? (m + pieces - 1) / pieces : std::min<int64_t>(across > 1 ? m : m - 1, 2048));
  crew.Each((m + height - 1) / height * across, work, [&](int64_t tile) {
    const int64_t i = tile / across * height;
    const int64_t j = tile % across * width;
    const Matrix<T> part = c.Part(i, j, std::min(height, m - i), std::min(width, n - j));
    MultiplyTile(a.Rows(i, part.rows), b.Columns(j, part.columns), product, part);
  });
}

template <class T>
void Dense<T>::Substitute(const Crew& crew, Matrix<T> a, Triangle triangle, Matrix<T> b) {
  const int64_t most = std::max<int64_t>(kTileWidth, (1 << 14) / a.rows);
  const Crew own = crew.Among(b.columns > most ? 2 : 1);
  crew.Tiles(b.columns, most, b.size() * (static_cast<double>(a.rows) + Crew::kWorkPerRead),
             [&](int64_t first, int64_t count) {
               SubstituteTile(own, a, triangle, b.Columns(first, count));
             });
}

template <class T>
void Dense<T>::SubtractGram(Matrix<T> a, Matrix<T> c) {
  RoutineFor<T>(cblas_ssyrk, cblas_dsyrk, cblas_cherk, cblas_zherk)(
      CblasColMajor, CblasUpper, OperationOf(true, kIsComplex<T>), c.rows, a.rows, -1, a.data,
      a.stride, 1, c.data, c.stride);
}

template <class T>
void Dense<T>::AddHermitianProduct(Matrix<T> a, const T* x, T* y) {
  const int64_t n = a.columns;
  if (a.size() <= kWorkPerCall) {
    for (int64_t j = 0; j < n; ++j) {
      T sum = std::real(a(j, j)) * x[j];
      for (int64_t i = j + 1; i < a.rows; ++i) {
        y[i] += a(i, j) * x[j];
        sum += Conjugated(a(i, j)) * x[i];
      }
      y[j] += sum;
    }
  } else if constexpr (kIsComplex<T>) {
    // Narrow strips, so that the second product finds its elements in the cache.
    constexpr int64_t kStrip = 16;
    const auto part = [](const T* vector, int64_t first, int64_t count) {
      return Matrix<T>{const_cast<T*>(vector) + first, count, 1};
    };
    for (int64_t j = 0, end = 0; j < n; j = end) {
      end = std::min(j + kStrip, n);
      AddHermitianProduct(a.Part(j, j, end - j, end - j), x + j, y + j);
      const Matrix<T> below = a.Part(end, j, a.rows - end, end - j);
      MultiplyTile(below, part(x, j, end - j), Product::kIsAdded, part(y, end, below.rows));
      MultiplyTile(below.Adjoint(), part(x, end, below.rows), Product::kIsAdded,
                   part(y, j, end - j));
    }
  } else {
    AddSymmetricProduct(a.data, a.rows, n, a.stride, x, y);
  }
}

#define TENSORD_INSTANCE(T) template struct Dense<T>;
TENSORD_BLAS_TYPES(TENSORD_INSTANCE)

}  // namespace tensord::cpu
