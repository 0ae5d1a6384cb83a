#include "kernels/cpu/elimination.h"

#include <utility>

namespace tensord::cpu {
namespace {

// Wide panels make for faster products, but one thread factors each.
int64_t PanelWidth(int64_t n) { return n >= 768 ? 128 : 64; }

template <class T>
bool CholeskyInTurn(const Matrix<T>& a) {
  for (int64_t j = 0; j < a.columns; ++j) {
    T* const column = &a(0, j);
    for (int64_t i = 0; i <= j; ++i) {
      const T* const earlier = &a(0, i);
      T rest = column[i];
      for (int64_t p = 0; p < i; ++p) rest -= Conjugated(earlier[p]) * column[p];
      if (i == j && !(std::real(rest) > 0)) return false;
      column[i] = i == j ? T(std::sqrt(std::real(rest))) : rest / std::real(earlier[i]);
    }
  }
  return true;
}

// A panel is some rows here.
template <class T>
bool CholeskyByPanels(const Crew& crew, const Matrix<T>& a, int64_t width) {
  constexpr int64_t kNarrowest = 16;
  const int64_t n = a.rows;
  if (n <= kNarrowest) return CholeskyInTurn(a);
  const auto factor = [&](const Crew& own, int64_t first, int64_t count) {
    const Matrix<T> corner = a.Part(first, first, count, count);
    if (!CholeskyByPanels(own, corner, kNarrowest)) return false;
    Dense<T>::Substitute(own, corner.Adjoint(), {.lower = true},
                         a.From(first, first + count).Rows(0, count));
    return true;
  };
  const auto update = [&](const Crew& own, int64_t panel, int64_t depth, int64_t first,
                          int64_t count) {
    const Matrix<T> u = a.Part(panel, first, depth, n - first);
    const Matrix<T> rows = a.Part(first, first, count, n - first);
    Dense<T>::SubtractGram(u.Columns(0, count), rows.Columns(0, count));
    Dense<T>::Multiply(own, u.Columns(0, count).Adjoint(), u.From(0, count), Product::kIsSubtracted,
                       rows.From(0, count));
  };
  return ByPanels(crew, n, n, width, a.size() / 2, factor, update);
}

template <class T>
void ExchangeRows(const Matrix<T>& a, const int64_t* pivots, int64_t count) {
  for (int64_t j = 0; j < a.columns; ++j) {
    T* const column = &a(0, j);
    for (int64_t i = 0; i < count; ++i) std::swap(column[i], column[i + pivots[i]]);
  }
}

// Real numbers are divided, so that equal rows cancel exactly. For complex ones that is too slow.
template <class T>
void Divide(T* x, int64_t count, T pivot) {
  if (const T reciprocal = kIsComplex<T> ? T(1) / pivot : 0;
      std::isnormal(SizeOfPivot(reciprocal))) {
    for (int64_t i = 0; i < count; ++i) x[i] = x[i] == pivot ? 1 : x[i] * reciprocal;
  } else {
    for (int64_t i = 0; i < count; ++i) x[i] /= pivot;
  }
}

template <class T>
void LuInTurn(const Matrix<T>& a, int64_t* pivots) {
  for (int64_t j = 0; j < a.columns; ++j) {
    const int64_t rows = a.rows - j;
    T* const column = &a(j, j);
    pivots[j] = 0;
    RealOf<T> largest = SizeOfPivot(column[0]);
    for (int64_t i = 1; i < rows; ++i) {
      if (const RealOf<T> size = SizeOfPivot(column[i]); size > largest) [[unlikely]] {
        largest = size;
        pivots[j] = i;
      }
    }
    if (largest == 0) continue;
    ExchangeRows(a.From(j, 0), pivots + j, 1);
    Divide(column + 1, rows - 1, column[0]);
    for (int64_t later = j + 1; later < a.columns; ++later) {
      T* const other = &a(j, later);
      AddMultiple(column + 1, rows - 1, -other[0], other + 1);
    }
  }
}

// Brings a factored panel to bear on later columns of the same rows.
template <class T>
void Eliminate(const Crew& crew, const Matrix<T>& panel, const int64_t* pivots,
               const Matrix<T>& later) {
  const int64_t width = panel.columns;
  ExchangeRows(later, pivots, width);
  Dense<T>::Substitute(crew, panel.Rows(0, width), {.lower = true, .unit_diagonal = true},
                       later.Rows(0, width));
  Dense<T>::Multiply(crew, panel.From(width, 0), later.Rows(0, width), Product::kIsSubtracted,
                     later.From(width, 0));
}

// By halves, so that most of the work is in products even here.
template <class T>
void LuOfPanel(const Crew& crew, const Matrix<T>& a, int64_t* pivots) {
  if (a.columns <= 4 || a.size() <= 144) return LuInTurn(a, pivots);
  const int64_t half = a.columns / 2;
  LuOfPanel(crew, a.Columns(0, half), pivots);
  if (crew.stopped()) return;
  Eliminate(crew, a.Columns(0, half), pivots, a.From(0, half));
  LuOfPanel(crew, a.From(half, half), pivots + half);
  if (crew.stopped()) return;
  ExchangeRows(a.Part(half, 0, a.rows - half, half), pivots + half, a.columns - half);
}

}  // namespace

template <class T>
bool Elimination<T>::Cholesky(const Crew& crew, Matrix<T> a) {
  return CholeskyByPanels(crew, a, PanelWidth(a.rows));
}

template <class T>
void Elimination<T>::Lu(const Crew& crew, Matrix<T> a, int64_t* pivots) {
  const int64_t k = std::min(a.rows, a.columns);
  const int64_t width = PanelWidth(k);
  if (a.columns <= std::min(width, k)) return LuOfPanel(crew, a, pivots);
  const auto columns = [&](int64_t top, int64_t first, int64_t count) {
    return a.Part(top, first, a.rows - top, count);
  };
  const auto factor = [&](const Crew& own, int64_t first, int64_t count) {
    LuOfPanel(own, columns(first, first, count), pivots + first);
    return true;
  };
  const auto update = [&](const Crew& own, int64_t panel, int64_t depth, int64_t first,
                          int64_t count) {
    Eliminate(own, columns(panel, panel, depth), pivots + panel, columns(panel, first, count));
  };
  ByPanels(crew, k, a.columns, width, a.size(), factor, update);
  // Each panel has yet to follow the exchanges of those after it.
  crew.Each((k - 1) / width, a.size() * Crew::kWorkPerRead, [&](int64_t panel) {
    const int64_t next = (panel + 1) * width;
    ExchangeRows(columns(next, next - width, width), pivots + next, k - next);
  });
}

#define TENSORD_INSTANCE(T) template struct Elimination<T>;
TENSORD_BLAS_TYPES(TENSORD_INSTANCE)

}  // namespace tensord::cpu
