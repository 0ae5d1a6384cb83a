#include "kernels/cpu/householder.h"

#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "kernels/cpu/lapack.h"

namespace tensord::cpu {
namespace {

// Turns a column into the vector of the reflector that takes it to a multiple of its first axis.
// Returns that multiple.
template <class T>
double MakeReflector(const Matrix<T>& x, T& tau) {
  const auto n = static_cast<int>(x.rows);
  const int step = 1;
  RoutineFor<T>(slarfg_, dlarfg_, clarfg_, zlarfg_)(&n, x.data, x.data + 1, &step, &tau);
  return std::real(std::exchange(*x.data, T(1)));
}

// By halves, so that most of the work is in products.
template <class T>
void QrOfPanel(const Crew& crew, const Matrix<T>& a, T* tau) {
  constexpr int kWidest = 32;
  if (crew.stopped()) return;
  if (a.columns <= 4 || (a.columns <= kWidest && a.size() <= 2048)) {
    const auto [m, n, stride] = std::tuple<int, int, int>(a.rows, a.columns, a.stride);
    std::array<T, kWidest> work;
    int info = 0;
    return RoutineFor<T>(sgeqr2_, dgeqr2_, cgeqr2_, zgeqr2_)(&m, &n, a.data, &stride, tau,
                                                             work.data(), &info);
  }
  const int64_t half = a.columns / 2;
  QrOfPanel(crew, a.Columns(0, half), tau);
  BlockReflector(crew, a.Columns(0, half), tau).Apply(crew, /*adjoint=*/true, a.From(0, half));
  QrOfPanel(crew, a.From(half, half), tau + half);
}

// A matrix from which each step of a reduction subtracts outer products. Only the row or column
// that a step needs is brought up to date. The rest waits until there are enough for a fast
// product.
template <class T>
class Deferred {
 public:
  Deferred(const Crew& crew, const Matrix<T>& a)
      : crew_(crew),
        a_(a),
        most_(2 * std::min<int64_t>(a.columns, 16)),
        elements_((a.rows + a.columns + 1) * most_),
        left_{elements_.data(), a.rows, most_},
        right_{elements_.data() + a.rows * most_, a.columns, most_} {}

  // Room for the vectors of the next product, or of one after it, from element `first` on.
  Matrix<T> Left(int64_t first, int64_t ahead = 0) const {
    return left_.From(first, count_ + ahead).Columns(0, 1);
  }
  Matrix<T> Right(int64_t first, int64_t ahead = 0) const {
    return right_.From(first, count_ + ahead).Columns(0, 1);
  }
  // Subtracts Left @ adjoint(Right).
  void Push() { ++count_; }

  // The present column j from row i on.
  Matrix<T> Column(int64_t i, int64_t j) const {
    const Matrix<T> column = a_.From(i, j).Columns(0, 1);
    Dense<T>::Multiply(crew_, Lefts(i), Rights(j).Rows(0, 1).Adjoint(), Product::kIsSubtracted,
                       column);
    return column;
  }

  // Sets `x` to the conjugate of the present row i from column j on.
  void CopyRow(int64_t i, int64_t j, const Matrix<T>& x) const {
    for (int64_t p = 0; p < x.rows; ++p) x.data[p] = Conjugated(a_(i, j + p));
    Dense<T>::Multiply(crew_, Rights(j), Lefts(i).Rows(0, 1).Adjoint(), Product::kIsSubtracted, x);
  }

  // `y` is the product of `x` with the stored matrix from (i, j) on, or with the adjoint of that.
  // This makes it the product with the present one.
  void Correct(int64_t i, int64_t j, bool adjoint, const Matrix<T>& x, const Matrix<T>& y) const {
    const Matrix<T> sums{right_.data + a_.columns * most_, count_, 1};
    const Crew own = crew_.Among(2);
    Dense<T>::Multiply(own, (adjoint ? Lefts(i) : Rights(j)).Adjoint(), x, Product::kReplaces,
                       sums);
    Dense<T>::Multiply(own, adjoint ? Rights(j) : Lefts(i), sums, Product::kIsSubtracted, y);
  }

  // If there is no more room, brings all from (first, first) on up to date, or its lower triangle.
  void MakeRoom(int64_t first, bool lower) {
    if (count_ < most_) return;
    const Matrix<T> rest = a_.From(first, first);
    const Crew own = crew_.Among(2);
    crew_.Tiles(rest.columns, kTileWidth / 2, rest.size() * static_cast<double>(count_),
                [&](int64_t j, int64_t count) {
                  const int64_t i = lower ? j : 0;
                  Dense<T>::Multiply(own, Lefts(first + i),
                                     Rights(first + j).Rows(0, count).Adjoint(),
                                     Product::kIsSubtracted, rest.From(i, j).Columns(0, count));
                });
    count_ = 0;
  }

 private:
  Matrix<T> Lefts(int64_t first) const { return left_.From(first, 0).Columns(0, count_); }
  Matrix<T> Rights(int64_t first) const { return right_.From(first, 0).Columns(0, count_); }

  const Crew& crew_;
  Matrix<T> a_;
  int64_t most_;
  int64_t count_ = 0;
  std::vector<T> elements_;
  Matrix<T> left_;
  Matrix<T> right_;
};

template <class T>
void Scale(const Matrix<T>& x, T factor) {
  for (T& element : std::span(x.data, x.rows)) element *= factor;
}

// Sets `y` to the product of `x` with the present matrix from (first, first) on, which is `a`. Each
// strip of its lower triangle has the same area, and sums of its own in `room`.
template <class T>
void HermitianProduct(const Crew& crew, const Deferred<T>& deferred, int64_t first,
                      const Matrix<T>& a, const Matrix<T>& x, const Matrix<T>& y,
                      std::vector<T>& room) {
  const int64_t n = a.rows;
  const double work = a.size() * Crew::kWorkPerRead * (kIsComplex<T> ? 2 : 0.75);
  const int64_t strips = crew.PiecesFor(work);
  const auto start_of = [&](int64_t strip) {
    const double left = std::sqrt(1 - static_cast<double>(strip) / static_cast<double>(strips));
    return strip == strips ? n : static_cast<int64_t>(static_cast<double>(n) * (1 - left)) / 4 * 4;
  };
  room.resize(std::max<size_t>(room.size(), strips * n));
  crew.Each(strips + 1, work, [&](int64_t strip) {
    if (strip == strips) {
      std::fill_n(y.data, n, 0);
      return deferred.Correct(first, first, /*adjoint=*/false, x, y);
    }
    const int64_t j = start_of(strip);
    T* const sums = &room[strip * n + j];
    std::fill_n(sums, n - j, 0);
    Dense<T>::AddHermitianProduct(a.From(j, j).Columns(0, start_of(strip + 1) - j), x.data + j,
                                  sums);
  });
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t j = start_of(strip);
    AddMultiple(&room[strip * n + j], n - j, T(1), y.data + j);
  }
}

}  // namespace

template <class T>
BlockReflector<T>::BlockReflector(const Crew& crew, Matrix<T> v, const T* tau)
    : rest_(v.From(v.columns, 0)), squares_(2 * v.columns * v.columns) {
  const int64_t width = v.columns;
  const Matrix<T> top = this->top();
  const Matrix<T> t = this->t();
  for (int64_t j = 0; j < width; ++j) {
    for (int64_t i = j; i < width; ++i) top(i, j) = i == j ? 1 : v(i, j);
  }
  // The vectors' inner products, which column by column give way to the triangle.
  Dense<T>::Multiply(crew, top.Adjoint(), top, Product::kReplaces, t);
  Dense<T>::Multiply(crew, rest_.Adjoint(), rest_, Product::kIsAdded, t);
  for (int64_t j = 0; j < width; ++j) {
    T* const column = &t(0, j);
    for (int64_t p = 0; p < j; ++p) {
      AddMultiple(&t(0, p), p + 1, -tau[j] * std::exchange(column[p], 0), column);
    }
    column[j] = tau[j];
    std::fill(column + j + 1, column + width, 0);
  }
}

template <class T>
void BlockReflector<T>::Apply(const Crew& crew, bool adjoint, Matrix<T> c) const {
  const int64_t width = rest_.columns;
  std::vector<T> room(2 * width * c.columns);
  const Matrix<T> sums{room.data(), width, c.columns};
  const Matrix<T> factors{room.data() + width * c.columns, width, c.columns};
  Dense<T>::Multiply(crew, top().Adjoint(), c.Rows(0, width), Product::kIsAdded, sums);
  Dense<T>::Multiply(crew, rest_.Adjoint(), c.From(width, 0), Product::kIsAdded, sums);
  Dense<T>::Multiply(crew, adjoint ? t().Adjoint() : t(), sums, Product::kIsAdded, factors);
  Dense<T>::Multiply(crew, top(), factors, Product::kIsSubtracted, c.Rows(0, width));
  Dense<T>::Multiply(crew, rest_, factors, Product::kIsSubtracted, c.From(width, 0));
}

// Wide blocks make for faster products, but each takes work that grows with the square of that.
template <class T>
Reflectors<T>::Reflectors(int64_t count)
    : count_(count), width_(count >= 768 ? 64 : 32), blocks_((count + width_ - 1) / width_) {}

template <class T>
Reflectors<T>::Reflectors(const Crew& crew, Matrix<T> v, const T* tau) : Reflectors(v.columns) {
  const Crew own = crew.Among(std::ssize(blocks_));
  crew.Each(std::ssize(blocks_), v.size() * static_cast<double>(width_), [&](int64_t block) {
    const int64_t first = block * width_;
    const Matrix<T> vectors = v.From(first, first).Columns(0, std::min(width_, count_ - first));
    blocks_[block] = {own, vectors, tau + first};
  });
}

template <class T>
Reflectors<T> Reflectors<T>::Qr(const Crew& crew, Matrix<T> a, T* tau) {
  Reflectors q(std::min(a.rows, a.columns));
  const auto factor = [&](const Crew& own, int64_t first, int64_t count) {
    const Matrix<T> panel = a.From(first, first).Columns(0, count);
    QrOfPanel(own, panel, tau + first);
    q.blocks_[first / q.width_] = {own, panel, tau + first};
    return true;
  };
  const auto update = [&](const Crew& own, int64_t panel, int64_t /*depth*/, int64_t first,
                          int64_t count) {
    q.blocks_[panel / q.width_].Apply(own, /*adjoint=*/true,
                                      a.From(panel, first).Columns(0, count));
  };
  ByPanels(crew, q.count_, a.columns, q.width_, 2 * a.size(), factor, update);
  return q;
}

// From the last tile, which for a triangle takes the most work.
template <class T>
void Reflectors<T>::Apply(const Crew& crew, Matrix<T> c, bool is_triangular) const {
  const Crew own = crew.Among(c.columns > kTileWidth ? 2 : 1);
  const double work = 2 * c.size() * static_cast<double>(count_);
  crew.Tiles(c.columns, kTileWidth, work, [&](int64_t after, int64_t count) {
    const int64_t end = c.columns - after;
    for (int64_t block = std::ssize(blocks_) - 1; block >= 0 && !crew.stopped(); --block) {
      const int64_t top = block * width_;
      const int64_t first = std::max(end - count, is_triangular ? top : 0);
      if (first >= end) continue;
      blocks_[block].Apply(own, /*adjoint=*/false, c.From(top, first).Columns(0, end - first));
    }
  });
}

// Reflecting from both sides subtracts v @ adjoint(w) and its adjoint.
template <class T>
void Reduction<T>::Tridiagonal(const Crew& crew, Matrix<T> a, double* d, double* e, T* tau) {
  Deferred<T> deferred(crew, a);
  std::vector<T> room;
  for (int64_t j = 0; !crew.stopped(); ++j) {
    deferred.MakeRoom(j, /*lower=*/true);
    const Matrix<T> column = deferred.Column(j, j);
    d[j] = std::real(*column.data);
    if (j + 1 == a.rows) return;
    const Matrix<T> v = column.From(1, 0);
    e[j] = MakeReflector(v, tau[j]);

    const Matrix<T> w = deferred.Right(j + 1);
    HermitianProduct(crew, deferred, j + 1, a.From(j + 1, j + 1), v, w, room);
    Scale(w, tau[j]);
    T overlap = 0;
    Dense<T>::Multiply(crew, w.Adjoint(), v, Product::kIsAdded, {&overlap, 1, 1});
    AddMultiple(v.data, v.rows, tau[j] * overlap * RealOf<T>{-0.5}, w.data);
    std::copy_n(v.data, v.rows, deferred.Left(j + 1).data);
    std::copy_n(w.data, v.rows, deferred.Left(j + 1, 1).data);
    std::copy_n(v.data, v.rows, deferred.Right(j + 1, 1).data);
    deferred.Push();
    deferred.Push();
  }
}

// Reflecting from the left subtracts v @ adjoint(y), and from the right x @ adjoint(u).
template <class T>
void Reduction<T>::Bidiagonal(const Crew& crew, Matrix<T> a, double* d, double* e, T* left_tau,
                              T* right_tau) {
  Deferred<T> deferred(crew, a);
  for (int64_t j = 0; !crew.stopped(); ++j) {
    deferred.MakeRoom(j, /*lower=*/false);
    const Matrix<T> v = deferred.Column(j, j);
    d[j] = MakeReflector(v, left_tau[j]);
    if (j + 1 == a.columns) return;
    const Matrix<T> y = deferred.Right(j + 1);
    Dense<T>::Multiply(crew, a.From(j, j + 1).Adjoint(), v, Product::kReplaces, y);
    deferred.Correct(j, j + 1, /*adjoint=*/true, v, y);
    Scale(y, left_tau[j]);
    std::copy_n(v.data, v.rows, deferred.Left(j).data);
    deferred.Push();

    const Matrix<T> u = deferred.Right(j + 1);
    deferred.CopyRow(j, j + 1, u);
    e[j] = MakeReflector(u, right_tau[j]);
    for (int64_t i = 0; i < u.rows; ++i) a(j, j + 1 + i) = u.data[i];
    const Matrix<T> x = deferred.Left(j + 1);
    Dense<T>::Multiply(crew, a.From(j + 1, j + 1), u, Product::kReplaces, x);
    deferred.Correct(j + 1, j + 1, /*adjoint=*/false, u, x);
    Scale(x, right_tau[j]);
    deferred.Push();
  }
}

#define TENSORD_INSTANCE(T)         \
  template class BlockReflector<T>; \
  template class Reflectors<T>;     \
  template struct Reduction<T>;
TENSORD_BLAS_TYPES(TENSORD_INSTANCE)

}  // namespace tensord::cpu
