// Vectors come from divide and conquer, after Cuppen, and Gu and Eisenstat. LAPACK solves the
// smallest parts and finds each root. Its own drivers could neither use our threads nor be stopped.
#include "kernels/cpu/spectrum.h"

#include <array>
#include <atomic>
#include <cfloat>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/lapack.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kLargestLeaf = 25;

using Basis = Matrix<double>;

double NormOf(std::span<const double> x) {
  return std::sqrt(std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0));
}

// Turns two columns so that all of their weight goes to `to`. Returns the sine of the angle.
double Rotate(std::span<const Basis> bases, std::vector<double>& weights, int64_t from,
              int64_t to) {
  const double larger = std::max(std::abs(weights[from]), std::abs(weights[to]));
  if (larger == 0) return 0;
  // The length of two subnormal weights has too few digits to give a sine and a cosine.
  const double both = std::hypot(weights[from] / larger, weights[to] / larger);
  const double cosine = weights[to] / larger / both;
  const double sine = weights[from] / larger / both;
  weights[to] = both * larger;
  for (const Basis& basis : bases) {
    double* const x = &basis(0, from);
    double* const y = &basis(0, to);
    for (int64_t i = 0, rows = basis.rows; i < rows; ++i) {
      std::tie(x[i], y[i]) = std::pair(cosine * x[i] - sine * y[i], cosine * y[i] + sine * x[i]);
    }
  }
  return sine;
}

// Joins two solved halves. In their bases, the whole matrix is diag(d) and one vector of weights:
//
//   Eigenvalues have one basis, and the matrix is diag(d) + outer(w, w) / norm(w).
//   Singular values have v and u. The last d of the first half is 0, and its row is w.
//
// Either way, the new values are the roots of a secular equation whose poles are the old ones.
class Merger {
 public:
  // The first `split` columns of each basis are 0 below that many rows, and the others above.
  Merger(const Crew& crew, std::span<const Basis> bases, int64_t split, double* d,
         std::vector<double> weights)
      : crew_(crew),
        bases_(bases),
        is_singular_(bases.size() == 2),
        split_(split),
        d_(d, weights.size()),
        weights_(std::move(weights)),
        rows_(d_.size(), kLower) {
    std::fill_n(rows_.begin(), split, kUpper);
    if (is_singular_) rows_[split - 1] = kBoth;
  }

  bool Run(double* room) {
    double largest = 0;
    for (size_t i = 0; i < d_.size(); ++i) {
      largest = std::max({largest, std::abs(d_[i]), std::abs(weights_[i])});
    }
    if (largest == 0) return true;
    const int exponent = std::ilogb(largest);
    for (double& x : d_) x = std::ldexp(x, -exponent);
    for (double& x : weights_) x = std::ldexp(x, -exponent);
    const double weight = NormOf(weights_);
    Deflate(4 * DBL_EPSILON * std::max(std::ldexp(largest, -exponent), weight));
    if (!kept_.empty() && !Solve(weight, room)) return false;
    for (double& x : d_) x = std::ldexp(x, exponent);
    return true;
  }

 private:
  // Where a column is not 0.
  enum Rows : uint8_t { kUpper, kBoth, kLower };

  // A value with next to no weight stays as it is. So does one of two that are close together, once
  // its weight has gone to the other. The rest are kept, in order.
  void Deflate(double tolerance) {
    std::vector<int64_t> order(d_.size());
    std::iota(order.begin(), order.end(), 0);
    if (is_singular_) {
      order.erase(order.begin() + split_ - 1);
      kept_.push_back(split_ - 1);
      if (std::abs(weights_[split_ - 1]) <= tolerance) weights_[split_ - 1] = tolerance;
    }
    std::ranges::stable_sort(order, {}, [&](int64_t j) { return d_[j]; });
    const size_t fixed = kept_.size();
    for (const int64_t j : order) {
      if (std::abs(weights_[j]) <= tolerance) continue;
      if (kept_.size() > fixed) {
        const int64_t last = kept_.back();
        const double gap = d_[j] - d_[last];
        const auto [a, b] = std::pair(weights_[last], weights_[j]);
        if (gap * std::abs(a * b) <= tolerance * (a * a + b * b)) {
          const double sine = Rotate(bases_, weights_, last, j);
          d_[last] += sine * sine * gap;
          d_[j] -= sine * sine * gap;
          if (rows_[j] != rows_[last]) rows_[j] = kBoth;
          kept_.pop_back();
        }
      }
      kept_.push_back(j);
    }
    // The poles must differ.
    if (is_singular_ && kept_.size() > 1) d_[kept_[1]] = std::max(d_[kept_[1]], tolerance / 2);
  }

  bool Solve(double weight, double* room) {
    const int64_t k = std::ssize(kept_);
    for (const int64_t j : kept_) {
      poles_.push_back(d_[j]);
      z_.push_back(weights_[j]);
    }
    const double norm = NormOf(z_);
    for (double& x : z_) x /= norm;
    differences_ = {room, k, k};
    const Basis vectors{room + k * k, k, k};
    std::vector<double> roots(k);
    if (!FindRoots(is_singular_ ? norm * norm : norm * norm / weight, vectors, roots)) return false;
    // LAPACK has given two eigenvectors itself.
    if (is_singular_ || k != 2) MatchWeightsToRoots();
    PlaceColumns();
    for (const Basis& basis : bases_) {
      MakeVectors(/*are_left=*/&basis != bases_.data(), vectors);
      Combine(basis, vectors, {room + 2 * k * k, basis.rows, k});
    }
    for (const auto& [from, to] : moves_) d_[to] = d_[from];
    std::ranges::copy(roots, d_.begin());
    return !crew_.stopped();
  }

  // Also sets the differences between each pole and each root, or between their squares.
  bool FindRoots(double rho, const Basis& sums, std::vector<double>& roots) {
    const auto k = static_cast<int>(roots.size());
    std::atomic<bool> converged = true;
    crew_.Tiles(k, 32, 128 * sums.size(), [&](int64_t first, int64_t count) {
      for (int64_t j = first; j < first + count; ++j) {
        const auto index = static_cast<int>(j + 1);
        double* const column = &differences_(0, j);
        int info = 0;
        if (is_singular_) {
          double* const sum = &sums(0, j);
          dlasd4_(&k, &index, poles_.data(), z_.data(), column, &rho, &roots[j], sum, &info);
          std::transform(column, column + k, sum, column, std::multiplies());
          if (k == 1) *column = -1;  // LAPACK leaves it out, and only its sign matters.
        } else {
          dlaed4_(&k, &index, poles_.data(), z_.data(), column, &rho, &roots[j], &info);
          for (int64_t i = 0; i < k && k == 2; ++i) column[i] = z_[i] / column[i];
        }
        if (info != 0) converged = false;
      }
    });
    return converged;
  }

  // Takes the weights whose exact roots are those that were found, so the vectors are orthogonal.
  void MatchWeightsToRoots() {
    const int64_t k = differences_.rows;
    std::vector<double> squares(k, 1);
    crew_.Tiles(k, 256, 16 * differences_.size(), [&](int64_t first, int64_t count) {
      const bool is_singular = is_singular_;
      const double* const poles = poles_.data();
      double* const products = squares.data();
      for (int64_t j = 0; j < k; ++j) {
        const double* const column = &differences_(0, j);
        const double pole = poles[j];
        for (int64_t i = first; i < first + count; ++i) {
          const double gap = (poles[i] - pole) * (is_singular ? poles[i] + pole : 1);
          products[i] *= column[i] / (gap == 0 ? 1 : gap);
        }
      }
    });
    for (int64_t i = 0; i < k; ++i) z_[i] = std::copysign(std::sqrt(std::abs(squares[i])), z_[i]);
  }

  // The kept columns are grouped by their rows, so that products skip their zeros. The new ones
  // will come first, so the others make way.
  void PlaceColumns() {
    const int64_t k = std::ssize(kept_);
    places_.resize(k);
    int64_t place = 0;
    for (const Rows rows : {kUpper, kBoth, kLower}) {
      starts_[rows] = place;
      for (int64_t i = 0; i < k; ++i) {
        if (rows_[kept_[i]] == rows) places_[i] = place++;
      }
    }
    std::vector<bool> is_kept(d_.size());
    for (const int64_t j : kept_) is_kept[j] = true;
    for (int64_t from = 0, to = k; from < k; ++from) {
      if (is_kept[from]) continue;
      while (!is_kept[to]) ++to;
      moves_.emplace_back(from, to++);
    }
  }

  void MakeVectors(bool are_left, const Basis& vectors) const {
    std::vector<double> numerators = z_;
    if (are_left) std::ranges::transform(z_, poles_, numerators.begin(), std::multiplies());
    crew_.Tiles(vectors.rows, 64, 32 * vectors.size(), [&](int64_t first, int64_t count) {
      std::vector<double> x(vectors.rows);
      for (int64_t j = first; j < first + count; ++j) {
        std::transform(numerators.begin(), numerators.end(), &differences_(0, j), x.begin(),
                       std::divides());
        if (are_left) x[0] = -1;
        const double scale = 1 / NormOf(x);
        double* const vector = &vectors(0, j);
        const double* next = x.data();
        for (const int64_t place : places_) vector[place] = *next++ * scale;
      }
    });
  }

  void Combine(const Basis& basis, const Basis& vectors, const Basis& old) const {
    const int64_t k = vectors.rows;
    crew_.EachColumn(
        old, [&](int64_t i) { std::copy_n(&basis(0, kept_[i]), basis.rows, &old(0, places_[i])); });
    for (const auto& [from, to] : moves_) std::copy_n(&basis(0, from), basis.rows, &basis(0, to));
    const auto multiply = [&](int64_t top, int64_t bottom, int64_t first, int64_t end) {
      Dense<double>::Multiply(crew_, old.Part(top, first, bottom - top, end - first),
                              vectors.Rows(first, end - first), Product::kReplaces,
                              basis.Part(top, 0, bottom - top, k));
    };
    multiply(0, split_, 0, starts_[kLower]);
    multiply(split_, basis.rows, starts_[kBoth], k);
  }

  const Crew& crew_;
  std::span<const Basis> bases_;
  bool is_singular_;
  int64_t split_;
  // For each column.
  std::span<double> d_;
  std::vector<double> weights_;
  std::vector<Rows> rows_;
  // For each one that is kept.
  std::vector<int64_t> kept_;
  std::vector<double> poles_;
  std::vector<double> z_;
  std::vector<int64_t> places_;
  Basis differences_{};
  // The first place of each group, and the columns that make way.
  std::array<int64_t, 3> starts_{};
  std::vector<std::pair<int64_t, int64_t>> moves_;
};

// Returns whether both have succeeded.
bool SideBySide(const Crew& crew, int64_t n, absl::FunctionRef<bool(bool second)> solve) {
  std::array<bool, 2> solved{};
  crew.Each(2, 256 * static_cast<double>(n * n), [&](int64_t i) { solved[i] = solve(i == 1); });
  return solved[0] && solved[1];
}

// `vt` has as many columns as the matrix, which may have one more of those than rows.
bool SolveBidiagonal(int n, double* d, double* e, const Basis& u, const Basis& vt, double* room) {
  const auto [extra, vt_columns, ldvt] = std::tuple<int, int, int>(vt.rows > n, vt.rows, vt.stride);
  const auto [u_rows, ldu] = std::tuple<int, int>(u.rows, u.stride);
  const int none = 0;
  int info = 0;
  dlasdq_("U", &extra, &n, &vt_columns, &u_rows, &none, d, e, vt.data, &ldvt, u.data, &ldu, u.data,
          &ldu, room, &info, 1);
  for (int i = 0; i < n; ++i) d[i] = std::abs(d[i]);  // A zero may have a sign.
  return info == 0;
}

}  // namespace

bool Eigenvalues(int64_t n, double* d, double* e) {
  const auto order = static_cast<int>(n);
  int info = 0;
  dsterf_(&order, d, e, &info);
  return info == 0;
}

bool SingularValues(int64_t n, double* d, double* e) {
  std::vector<double> room(4 * (n + 1));
  const Basis none{room.data(), 0, 0, 1};
  return SolveBidiagonal(static_cast<int>(n), d, e, none, none, room.data());
}

int64_t RoomToDivide(int64_t n) { return 3 * (n + 1) * (n + 1); }

bool Eigenvectors(const Crew& crew, double* d, double* e, Basis q, double* room) {
  const int64_t n = q.rows;
  if (n <= kLargestLeaf) {
    const auto [order, stride] = std::tuple<int, int>(n, q.stride);
    int info = 0;
    dsteqr_("I", &order, d, e, q.data, &stride, room, &info, 1);
    return info == 0;
  }
  const int64_t half = n / 2;
  const double link = e[half - 1];
  d[half - 1] -= std::abs(link);
  d[half] -= std::abs(link);
  const auto solve = [&](bool second) {
    if (!second) return Eigenvectors(crew, d, e, q.Part(0, 0, half, half), room);
    return Eigenvectors(crew, d + half, e + half, q.From(half, half), room + RoomToDivide(half));
  };
  if (!SideBySide(crew, n, solve)) return false;
  std::vector<double> weights(n);
  for (int64_t j = 0; j < n; ++j) {
    weights[j] =
        std::numbers::sqrt2 * (j < half ? std::abs(link) * q(half - 1, j) : link * q(half, j));
  }
  return Merger(crew, {&q, 1}, half, d, std::move(weights)).Run(room);
}

// The halves lie above and below a middle row. So the first has a column more than it has rows, and
// the last column of its v is one that it takes to 0.
bool SingularVectors(const Crew& crew, double* d, double* e, Basis u, Basis v, double* room) {
  const int64_t n = u.rows;
  if (n <= kLargestLeaf) {
    for (int64_t i = 0; i < n; ++i) u(i, i) = 1;
    for (int64_t i = 0; i < v.rows; ++i) v(i, i) = 1;
    const bool converged = SolveBidiagonal(static_cast<int>(n), d, e, u, v, room);
    for (int64_t j = 0; j < v.rows; ++j) {
      for (int64_t i = 0; i < j; ++i) std::swap(v(i, j), v(j, i));
    }
    return converged;
  }
  const int64_t middle = n / 2;
  const int64_t split = middle + 1;
  const auto solve = [&](bool second) {
    if (!second) {
      return SingularVectors(crew, d, e, u.Part(0, 0, middle, middle), v.Part(0, 0, split, split),
                             room);
    }
    return SingularVectors(crew, d + split, e + split, u.From(split, split), v.From(split, split),
                           room + RoomToDivide(middle));
  };
  if (!SideBySide(crew, n, solve)) return false;
  std::vector<double> weights(v.rows);
  for (int64_t j = 0; j < v.rows; ++j) {
    weights[j] = j < split ? d[middle] * v(middle, j) : e[middle] * v(split, j);
  }
  if (v.rows > n) Rotate({&v, 1}, weights, n, middle);
  weights.resize(n);
  d[middle] = 0;
  u(middle, middle) = 1;
  const std::array bases = {v, u};
  return Merger(crew, bases, split, d, std::move(weights)).Run(room);
}

}  // namespace tensord::cpu
