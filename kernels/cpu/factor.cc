// Decompositions. Threads take the matrices of a batch, and also share the work on a large one.
#include <atomic>
#include <numeric>
#include <optional>
#include <vector>

#include "kernels/cpu/elimination.h"
#include "kernels/cpu/householder.h"
#include "kernels/cpu/lapack.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/spectrum.h"

namespace tensord::cpu {
namespace {

// Hands out a workspace. Without one, it only counts.
class Room {
 public:
  explicit Room(std::byte* workspace = nullptr) : workspace_(workspace) {}

  int64_t used() const { return used_; }

  template <class T>
  T* Take(int64_t count) {
    const int64_t start = used_;
    used_ += DivideRoundingUp(count * sizeof(T), kCacheLine) * kCacheLine;
    return workspace_ == nullptr ? nullptr : reinterpret_cast<T*>(workspace_ + start);
  }

  // Columns that are a power of two apart would compete for the same places in the cache.
  template <class T>
  Matrix<T> Take(int64_t rows, int64_t columns) {
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    const bool pads = rows >= 128 && rows <= INT32_MAX / 2;
    const int64_t stride = pads ? (DivideRoundingUp(rows, kLine) | 1) * kLine : rows;
    return {Take<T>(stride * columns), rows, columns, stride};
  }

 private:
  std::byte* workspace_;
  int64_t used_ = 0;
};

// The work on one matrix. Each method takes all its room first, and returns whether it succeeded.
template <class T>
class Decomposition {
 public:
  Decomposition(const Factor& factor, const Layout& layout)
      : factor_(factor),
        m_(layout.shape[1]),
        n_(layout.shape[2]),
        has_vectors_(factor.vectors != Factor::Vectors::kNone) {}

  int64_t WorkspaceBytes() const {
    Room room;
    Run(room, nullptr);
    return room.used();
  }

  bool Run(const Launch& launch, int64_t index, std::byte* workspace) const {
    Room room(workspace);
    const Job job{{launch.team, launch.stop}, launch, index};
    return Run(room, &job);
  }

 private:
  using Real = RealOf<T>;

  struct Job {
    Crew crew;
    const Launch& launch;
    int64_t index;

    template <class Element = T>
    Matrix<Element> Result(size_t which, int64_t rows, int64_t columns = 1) const {
      auto* const all = reinterpret_cast<Element*>(launch.addresses.outputs[which]);
      return {all + index * rows * columns, rows, columns};
    }

    void CopyOperand(const Matrix<T>& to) const {
      const MapInput& x = launch.stage.operands[0];
      const T* const from = reinterpret_cast<const T*>(launch.buffers[x.index]) + x.layout.offset +
                            index * x.layout.strides[0];
      crew.EachColumn(to, [&](int64_t j) { std::copy_n(from + j * to.rows, to.rows, &to(0, j)); });
    }

    template <class Element>
    void SetToDiagonal(const Matrix<Element>& a, Element diagonal) const {
      crew.EachColumn(a, [&](int64_t j) {
        std::fill_n(&a(0, j), a.rows, 0);
        if (j < a.rows) a(j, j) = diagonal;
      });
    }

    // Writes the values in order as the first result, and returns that order.
    template <class Less>
    std::vector<int64_t> SortValues(const double* values, int64_t n, Less less) const {
      std::vector<int64_t> order(n);
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return values[a] == values[b] ? a < b : less(values[a], values[b]);
      });
      Real* const sorted = Result<Real>(0, n).data;
      for (int64_t j = 0; j < n; ++j) sorted[j] = static_cast<Real>(values[order[j]]);
      return order;
    }

    // Into the first rows and columns of `to`.
    void SortVectors(const Matrix<double>& from, const std::vector<int64_t>& order,
                     const Matrix<T>& to) const {
      crew.EachColumn(from, [&](int64_t j) {
        std::transform(&from(0, order[j]), &from(0, order[j]) + from.rows, &to(0, j),
                       [](double x) { return static_cast<Real>(x); });
      });
    }
  };

  // There is no job if the room only counts.
  bool Run(Room& room, const Job* job) const {
    switch (factor_.into) {
      case Factor::Into::kCholesky:
        return Cholesky(job);
      case Factor::Into::kLu:
        return Lu(room, job);
      case Factor::Into::kQr:
        return Qr(room, job);
      case Factor::Into::kEigh:
        return Eigh(room, job);
      case Factor::Into::kEig:
        return Eig(room, job);
      case Factor::Into::kSvd:
        return Svd(room, job);
    }
    return false;
  }

  // Of q or u.
  int64_t LeftVectors() const {
    return factor_.vectors == Factor::Vectors::kFull ? m_ : std::min(m_, n_);
  }

  bool Cholesky(const Job* job) const {
    if (job == nullptr) return true;
    const Matrix<T> a = job->Result(0, n_, n_);
    job->CopyOperand(a);
    return Elimination<T>::Cholesky(job->crew, a);
  }

  bool Lu(Room& room, const Job* job) const {
    const int64_t k = std::min(m_, n_);
    auto* const pivots = room.Take<int64_t>(k);
    if (job == nullptr) return true;
    const Matrix<T> a = job->Result(0, m_, n_);
    job->CopyOperand(a);
    Elimination<T>::Lu(job->crew, a, pivots);
    if (job->crew.stopped()) return true;
    int64_t* const rows = job->template Result<int64_t>(1, m_).data;
    std::iota(rows, rows + m_, 0);
    for (int64_t i = 0; i < k; ++i) std::swap(rows[i], rows[i + pivots[i]]);
    *job->template Result<bool>(2, 1).data = (k - std::count(pivots, pivots + k, 0)) % 2 == 1;
    return true;
  }

  bool Qr(Room& room, const Job* job) const {
    T* const tau = room.Take<T>(std::min(m_, n_));
    if (job == nullptr) return true;
    const Matrix<T> a = job->Result(0, m_, n_);
    job->CopyOperand(a);
    const auto reflectors = Reflectors<T>::Qr(job->crew, a, tau);
    if (!has_vectors_) return true;
    const Matrix<T> q = job->Result(1, m_, LeftVectors());
    job->SetToDiagonal(q, T(1));
    reflectors.Apply(job->crew, q, /*is_triangular=*/true);
    return true;
  }

  bool Eigh(Room& room, const Job* job) const {
    const int64_t vectors = has_vectors_ ? n_ : 0;
    const Matrix<T> a = room.Take<T>(n_, n_);
    T* const tau = room.Take<T>(n_);
    auto* const d = room.Take<double>(n_);
    auto* const e = room.Take<double>(n_);
    const Matrix<double> basis = room.Take<double>(vectors, vectors);
    auto* const rest = room.Take<double>(RoomToDivide(vectors));
    if (job == nullptr) return true;

    const Crew& crew = job->crew;
    job->CopyOperand(a);
    Reduction<T>::Tridiagonal(crew, a, d, e, tau);
    job->SetToDiagonal(basis, 0.0);
    if (crew.stopped()) return true;
    if (!(has_vectors_ ? Eigenvectors(crew, d, e, basis, rest) : Eigenvalues(n_, d, e))) {
      return false;
    }
    const std::vector<int64_t> order = job->SortValues(d, n_, std::less());
    if (!has_vectors_) return true;
    const Matrix<T> q = job->Result(1, n_, n_);
    job->SortVectors(basis, order, q);
    Reflectors(crew, a.Part(1, 0, n_ - 1, n_ - 1), tau).Apply(crew, q.From(1, 0));
    return true;
  }

  bool Svd(Room& room, const Job* job) const {
    // A tall matrix takes less work by way of its r.
    const bool is_tall = m_ > n_ && m_ >= n_ * 11 / 6;
    const int64_t vectors = has_vectors_ ? n_ : 0;
    const Matrix<T> a = room.Take<T>(m_, n_);
    const Matrix<T> r = is_tall ? room.Take<T>(n_, n_) : a;
    const Matrix<T> tau = room.Take<T>(n_, 3);
    auto* const d = room.Take<double>(n_);
    auto* const e = room.Take<double>(n_);
    const Matrix<double> left = room.Take<double>(vectors, vectors);
    const Matrix<double> right = room.Take<double>(vectors, vectors);
    // Room enough for v too.
    auto* const rest = room.Take<double>(RoomToDivide(vectors));
    if (job == nullptr) return true;

    const Crew& crew = job->crew;
    job->CopyOperand(a);
    std::optional<Reflectors<T>> q;
    if (is_tall) {
      q = Reflectors<T>::Qr(crew, a, &tau(0, 2));
      crew.EachColumn(r, [&](int64_t j) {
        std::fill(std::copy_n(&a(0, j), j + 1, &r(0, j)), &r(0, j) + n_, 0);
      });
    }
    Reduction<T>::Bidiagonal(crew, r, d, e, &tau(0, 0), &tau(0, 1));
    job->SetToDiagonal(left, 0.0);
    job->SetToDiagonal(right, 0.0);
    if (crew.stopped()) return true;
    if (!(has_vectors_ ? SingularVectors(crew, d, e, left, right, rest)
                       : SingularValues(n_, d, e))) {
      return false;
    }
    const std::vector<int64_t> order = job->SortValues(d, n_, std::greater());
    if (!has_vectors_) return true;

    const Matrix<T> u = job->Result(1, m_, LeftVectors());
    job->SetToDiagonal(u, T(1));
    job->SortVectors(left, order, u);
    Reflectors(crew, r, &tau(0, 0)).Apply(crew, is_tall ? u.Part(0, 0, n_, n_) : u);
    if (is_tall) q->Apply(crew, u);

    const Matrix<T> v{reinterpret_cast<T*>(rest), n_, n_};
    job->SortVectors(right, order, v);
    Reflectors(crew, r.Part(0, 1, n_ - 1, n_ - 1).Transposed(), &tau(0, 1))
        .Apply(crew, v.From(1, 0));
    const Matrix<T> vh = job->Result(2, n_, n_);
    crew.Tiles(n_, 16, v.size() * Crew::kWorkPerRead, [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < n_; ++i) {
        for (int64_t j = first; j < first + count; ++j) vh(i, j) = Conjugated(v(j, i));
      }
    });
    return true;
  }

  // One call to LAPACK, on one thread.
  bool Eig(Room& room, const Job* job) const {
    const Matrix<T> a = room.Take<T>(n_, n_);
    // More than the blocked algorithms want, which do with less too.
    const auto size = static_cast<int>(160 * n_ + 8192);
    T* const work = room.Take<T>(size);
    Real* const real_work = room.Take<Real>(2 * n_);
    if (job == nullptr) return true;

    job->CopyOperand(a);
    if (job->crew.stopped()) return true;
    const auto [n, stride] = std::tuple<int, int>(n_, a.stride);
    const char* const wanted = has_vectors_ ? "V" : "N";
    T* const values = job->Result(0, kIsComplex<T> ? n_ : 2 * n_).data;
    T* const vectors = has_vectors_ ? job->Result(1, n_, n_).data : work;
    const auto geev = RoutineFor<T>(sgeev_, dgeev_, cgeev_, zgeev_);
    int info = 0;
    if constexpr (kIsComplex<T>) {
      geev("N", wanted, &n, a.data, &stride, values, work, &n, vectors, &n, work, &size, real_work,
           &info, 1, 1);
    } else {
      geev("N", wanted, &n, a.data, &stride, values, values + n, work, &n, vectors, &n, work, &size,
           &info, 1, 1);
    }
    return info == 0;
  }

  Factor factor_;
  int64_t m_;
  int64_t n_;
  bool has_vectors_;
};

template <class T>
Prepared PrepareFor(const Factor& factor, const Stage& stage, int threads) {
  const Layout& layout = stage.operands[0].layout;
  const Decomposition<T> decomposition(factor, layout);
  const int64_t batch = layout.shape[0];
  const int64_t bytes = decomposition.WorkspaceBytes();
  // Each lane has a workspace, and takes a group of matrices at a time. Where those are large, the
  // threads do better to share one.
  const double work = factor.Work(stage.operands) / static_cast<double>(batch);
  const auto group = static_cast<int64_t>(1 + 0x1p17 / work);
  const int64_t lanes =
      std::min<int64_t>({threads, DivideRoundingUp(batch, group), 1 + (32 << 20) / (bytes + 1)});
  const auto run = [=](const Launch& launch) {
    const std::atomic_ref status(*launch.addresses.status);
    std::atomic<int64_t> next = 0;
    const auto work_in = [&](std::byte* workspace) {
      // All matrices before one that fails have been begun, so the first that does is found.
      for (int64_t first = 0; status == 0 && (first = next.fetch_add(group)) < batch;) {
        for (int64_t i = first; i < std::min(first + group, batch); ++i) {
          if (launch.stop.stop_requested()) return;
          if (decomposition.Run(launch, i, workspace)) continue;
          const uint64_t from_the_end = batch - i;
          for (uint64_t seen = 0;
               seen < from_the_end && !status.compare_exchange_weak(seen, from_the_end);) {
          }
        }
      }
    };
    launch.team.ParallelFor(lanes, [&](int64_t lane, int64_t /*end*/) {
      work_in(launch.addresses.workspace + lane * bytes);
    });
  };
  return {run, static_cast<size_t>(lanes * bytes)};
}

}  // namespace

Prepared Prepare(const Factor& factor, const Kernel& kernel, const Processor& processor) {
  const Stage& stage = kernel.stages[0];
#define TENSORD_CASE(T)                        \
  if (stage.operands[0].dtype == DTypeOf<T>()) \
    return PrepareFor<T>(factor, stage, processor.threads);
  TENSORD_BLAS_TYPES(TENSORD_CASE)
  return {};
}

}  // namespace tensord::cpu
