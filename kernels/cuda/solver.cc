// Decompositions through cuSOLVER, and triangular solves through cuBLAS.
//
// A batch is taken a group of matrices at a time. The host waits for each group, since it has to
// read the outcomes and may have to keep a workspace, and between groups it notices a stop.
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels/core/mutex.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/solver_api.h"

namespace tensord::cuda {
namespace {

using Into = Factor::Into;

CUdeviceptr AddressOf(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

struct Handles {
  cusolverDnHandle_t solver = nullptr;
  cusolverDnParams_t params = nullptr;
  cublasHandle_t blas = nullptr;
};

// How a stage's batch is cut, and where the parts of its workspace begin.
struct Grouping {
  explicit Grouping(const Stage& stage)
      : factor(std::get_if<Factor>(&stage.primitive)),
        batch(stage.operands.back().layout.shape[0]),
        m(stage.operands.back().layout.shape[1]),
        n(stage.operands.back().layout.shape[2]) {
    const double work =
        factor != nullptr ? factor->Work(stage.operands) : Substitute::Work(stage.operands);
    const int64_t bytes = m * n * static_cast<int64_t>(SizeOf(stage.operands[0].dtype));
    const auto soon_done = static_cast<int64_t>(0x1p34 / work * static_cast<double>(batch));
    // Only these have a routine that takes many small matrices at once.
    const bool has_routine = factor == nullptr || factor->into == Into::kCholesky ||
                             factor->into == Into::kEigh || (factor->into == Into::kLu && m == n);
    at_once = has_routine && batch > 1 && std::max(m, n) <= 128;
    group = std::clamp<int64_t>(std::min(soon_done, (32 << 20) / bytes), 1,
                                std::min<int64_t>(batch, at_once ? 4096 : 64));
    const auto take = [&](int64_t each) {
      return std::exchange(end, end + DivideRoundingUp(group * each, 256) * 256);
    };
    addresses = take(2 * sizeof(void*));
    if (factor == nullptr) return;
    infos = take(sizeof(int));
    steps = take(std::min(m, n) * sizeof(cuDoubleComplex));
    const bool keeps_matrices =
        factor->into < Into::kEigh ||
        (factor->into == Into::kEigh && factor->vectors != Factor::Vectors::kNone);
    if (!keeps_matrices) matrices = take(bytes);
  }

  // Null for a Substitute, whose m and n are those of b.
  const Factor* factor;
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t group;
  bool at_once;

  int64_t addresses;
  int64_t infos = 0;
  // A pivot or a reflector's factor for each.
  int64_t steps = 0;
  // Unless they are overwritten by a result, in whose place they are.
  std::optional<int64_t> matrices;
  int64_t end = 0;
};

// Of a routine's four versions, the one for T.
#define TENSORD_FOR_T(library, name) \
  ForT(api_.library##S##name, api_.library##D##name, api_.library##C##name, api_.library##Z##name)

// One run of a stage.
template <class T>
class Batch : Grouping {
 public:
  Batch(const SolverApi& api, const Handles& handles, const LibraryCall& call)
      : Grouping(call.stage), api_(api), handles_(handles), call_(call) {}

  absl::Status Run() {
    for (first_ = 0; first_ < batch; first_ += group) {
      RETURN_IF_ERROR(CheckNotStopped(call_.stop));
      count_ = std::min(group, batch - first_);
      const absl::Status queued = factor != nullptr ? Decompose() : Solve();
      RETURN_IF_ERROR(Wait());
      RETURN_IF_ERROR(queued);
      if (factor == nullptr || factor->into == Into::kQr) continue;
      RETURN_IF_ERROR(factor->into == Into::kLu ? WritePermutations() : ReportFailure());
    }
    return absl::OkStatus();
  }

 private:
  static constexpr bool kIsComplex = !NativeFloat<T>;
  using Real = Either<OneOf<T, float, cuComplex>, float, double>;
  static constexpr cudaDataType kRealType = kSame<Real, float> ? CUDA_R_32F : CUDA_R_64F;
  static constexpr cudaDataType kType =
      kIsComplex ? (kSame<Real, float> ? CUDA_C_32F : CUDA_C_64F) : kRealType;

  static auto ForT(auto... versions) {
    return std::get<2 * kIsComplex + sizeof(Real) / 8>(std::tuple(versions...));
  }

  // These two are for matrix i of the group.
  const T* Operand(size_t which, int64_t i) const {
    const MapInput& x = call_.stage.operands[which];
    return reinterpret_cast<const T*>(call_.addresses.inputs[x.index]) + x.layout.offset +
           (first_ + i) * x.layout.strides[0];
  }
  template <class Element = T>
  Element* Result(size_t which, int64_t size, int64_t i = 0) const {
    if (which >= call_.addresses.outputs.size()) return nullptr;
    return reinterpret_cast<Element*>(call_.addresses.outputs[which]) + (first_ + i) * size;
  }
  template <class Element>
  Element* Room(int64_t offset) const {
    return reinterpret_cast<Element*>(call_.addresses.workspace + offset);
  }

  absl::Status Wait() const {
    return api_.driver.Check(api_.driver.cuStreamSynchronize(call_.stream), "waiting for the GPU");
  }

  absl::Status Copy(const T* from, T* to, int64_t count) const {
    return api_.driver.Check(api_.driver.cuMemcpyDtoDAsync(AddressOf(to), AddressOf(from),
                                                           count * sizeof(T), call_.stream),
                             "copying within the GPU");
  }

  template <class Element>
  absl::Status Upload(const std::vector<Element>& from, void* to) const {
    const CUresult result = api_.driver.cuMemcpyHtoDAsync(
        AddressOf(to), from.data(), from.size() * sizeof(Element), call_.stream);
    RETURN_IF_ERROR(Wait());
    return api_.driver.Check(result, "copying to the GPU");
  }

  template <class Element>
  absl::StatusOr<std::vector<int64_t>> Download(int64_t offset, int64_t count) const {
    std::vector<Element> to(count);
    const auto from = AddressOf(Room<Element>(offset));
    RETURN_IF_ERROR(
        api_.driver.Check(api_.driver.cuMemcpyDtoH(to.data(), from, count * sizeof(Element)),
                          "copying from the GPU"));
    return std::vector<int64_t>(to.begin(), to.end());
  }

  // One of two lists on the GPU, of the addresses of the group's matrices.
  absl::StatusOr<T**> List(int which, const T* first, int64_t step) const {
    std::vector<CUdeviceptr> list(count_);
    for (int64_t i = 0; i < count_; ++i) list[i] = AddressOf(first + i * step);
    T** const to = Room<T*>(addresses) + which * group;
    RETURN_IF_ERROR(Upload(list, to));
    return to;
  }

  // The workspaces that a routine has asked for, which serve the next one too.
  absl::Status Provide(size_t device_bytes, size_t host_bytes = 0) {
    if (host_bytes > on_host_.size()) {
      RETURN_IF_ERROR(Wait());
      on_host_.resize(host_bytes);
    }
    if (device_bytes > device_bytes_) {
      ASSIGN_OR_RETURN(on_device_, call_.allocate(device_bytes));
      device_bytes_ = device_bytes;
    }
    return absl::OkStatus();
  }

  // Calls a routine of the generic interface for matrix i. `last` follows the usual arguments.
  absl::Status Call(auto query, auto routine, int64_t i, const auto& arguments, auto... last) {
    const auto call = [&](auto function, auto... workspaces) {
      return Checked(std::apply(
          function, std::tuple_cat(std::tuple(handles_.solver, handles_.params), arguments,
                                   std::tuple(kType, workspaces..., last...))));
    };
    size_t device_bytes = 0;
    size_t host_bytes = 0;
    RETURN_IF_ERROR(call(query, &device_bytes, &host_bytes));
    RETURN_IF_ERROR(Provide(device_bytes, host_bytes));
    return call(routine, on_device_, device_bytes, on_host_.data(), host_bytes,
                Room<int>(infos) + i);
  }

  absl::Status Decompose() {
    T* const a = matrices ? Room<T>(*matrices) : Result(factor->into == Into::kEigh ? 1 : 0, m * n);
    RETURN_IF_ERROR(Copy(Operand(0, 0), a, count_ * m * n));
    if (at_once) return DecomposeAll(a);
    for (int64_t i = 0; i < count_; ++i) RETURN_IF_ERROR(DecomposeOne(a + i * m * n, i));
    return absl::OkStatus();
  }

  cusolverEigMode_t Mode() const {
    return factor->vectors == Factor::Vectors::kNone ? CUSOLVER_EIG_MODE_NOVECTOR
                                                     : CUSOLVER_EIG_MODE_VECTOR;
  }

  auto ArgumentsOfEigh(T* a, int64_t i) const {
    return std::tuple(Mode(), CUBLAS_FILL_MODE_LOWER, n, kType, a, n, kRealType,
                      Result<Real>(0, n, i));
  }

  absl::Status DecomposeAll(T* a) {
    if (factor->into == Into::kEigh) {
      return Call(api_.cusolverDnXsyevBatched_bufferSize, api_.cusolverDnXsyevBatched, 0,
                  ArgumentsOfEigh(a, 0), count_);
    }
    ASSIGN_OR_RETURN(T * *list, List(0, a, n * n));
    if (factor->into == Into::kLu) {
      return Checked(TENSORD_FOR_T(cublas, getrfBatched)(
          handles_.blas, n, list, n, Room<int>(steps), Room<int>(infos), count_));
    }
    return Checked(TENSORD_FOR_T(cusolverDn, potrfBatched)(handles_.solver, CUBLAS_FILL_MODE_UPPER,
                                                           n, list, n, Room<int>(infos), count_));
  }

  absl::Status DecomposeOne(T* a, int64_t i) {
    const bool has_vectors = factor->vectors != Factor::Vectors::kNone;
    const int64_t k = std::min(m, n);
    const int64_t left = factor->vectors == Factor::Vectors::kFull ? m : k;
    switch (factor->into) {
      case Into::kCholesky:
        return Call(api_.cusolverDnXpotrf_bufferSize, api_.cusolverDnXpotrf, i,
                    std::tuple(CUBLAS_FILL_MODE_UPPER, n, kType, a, n));
      case Into::kLu: {
        size_t device_bytes = 0;
        size_t host_bytes = 0;
        RETURN_IF_ERROR(
            Checked(api_.cusolverDnXgetrf_bufferSize(handles_.solver, handles_.params, m, n, kType,
                                                     a, m, kType, &device_bytes, &host_bytes)));
        RETURN_IF_ERROR(Provide(device_bytes, host_bytes));
        return Checked(api_.cusolverDnXgetrf(
            handles_.solver, handles_.params, m, n, kType, a, m, Room<int64_t>(steps) + i * k,
            kType, on_device_, device_bytes, on_host_.data(), host_bytes, Room<int>(infos) + i));
      }
      case Into::kQr:
        RETURN_IF_ERROR(Call(api_.cusolverDnXgeqrf_bufferSize, api_.cusolverDnXgeqrf, i,
                             std::tuple(m, n, kType, a, m, kType, Room<T>(steps))));
        return has_vectors ? MultiplyReflectors(a, Result(1, m * left, i), left) : absl::OkStatus();
      case Into::kEigh:
        return Call(api_.cusolverDnXsyevd_bufferSize, api_.cusolverDnXsyevd, i,
                    ArgumentsOfEigh(a, i));
      case Into::kEig:
        return Call(api_.cusolverDnXgeev_bufferSize, api_.cusolverDnXgeev, i,
                    std::tuple(CUSOLVER_EIG_MODE_NOVECTOR, Mode(), n, kType, a, n, kType,
                               Result(0, kIsComplex ? n : 2 * n, i), kType, nullptr, n, kType,
                               Result(1, n * n, i), n));
      case Into::kSvd: {
        const signed char job = !has_vectors ? 'N' : left > n ? 'A' : 'S';
        return Call(api_.cusolverDnXgesvd_bufferSize, api_.cusolverDnXgesvd, i,
                    std::tuple(job, job, m, n, kType, a, m, kRealType, Result<Real>(0, n, i), kType,
                               Result(1, m * left, i), m, kType, Result(2, n * n, i), n));
      }
    }
    return absl::OkStatus();
  }

  absl::Status MultiplyReflectors(const T* a, T* q, int64_t columns) {
    const int64_t k = std::min(m, n);
    RETURN_IF_ERROR(Copy(a, q, m * k));
    const auto query = ForT(api_.cusolverDnSorgqr_bufferSize, api_.cusolverDnDorgqr_bufferSize,
                            api_.cusolverDnCungqr_bufferSize, api_.cusolverDnZungqr_bufferSize);
    const auto orgqr = ForT(api_.cusolverDnSorgqr, api_.cusolverDnDorgqr, api_.cusolverDnCungqr,
                            api_.cusolverDnZungqr);
    int size = 0;
    RETURN_IF_ERROR(Checked(query(handles_.solver, m, columns, k, q, m, Room<T>(steps), &size)));
    if (size < 0) return Error(Reason::kLimit, "cuSOLVER cannot make a q of {} by {}", m, columns);
    RETURN_IF_ERROR(Provide(size * sizeof(T)));
    return Checked(orgqr(handles_.solver, m, columns, k, q, m, Room<T>(steps),
                         reinterpret_cast<T*>(on_device_), size, Room<int>(infos)));
  }

  // The pivots are exchanges, counted from 1, that follow each other. That is no work for a GPU.
  absl::Status WritePermutations() const {
    const int64_t k = std::min(m, n);
    ASSIGN_OR_RETURN(const std::vector<int64_t> pivots, at_once
                                                            ? Download<int>(steps, count_ * k)
                                                            : Download<int64_t>(steps, count_ * k));
    std::map<int64_t, int64_t> moved;  // By their places in the group. The others stay.
    std::vector<uint8_t> is_odd(count_);
    for (int64_t i = 0; i < count_; ++i) {
      const auto at = [&](int64_t row) -> int64_t& {
        return moved.try_emplace(i * m + row, row).first->second;
      };
      for (int64_t row = 0; row < k; ++row) {
        // A matrix that is not finite may have any pivots.
        const int64_t other = std::clamp(pivots[i * k + row], row + 1, m) - 1;
        if (other == row) continue;
        std::swap(at(row), at(other));
        is_odd[i] ^= 1;
      }
    }
    // In pieces, since a tall matrix's rows would take much of the host's memory.
    constexpr int64_t kPiece = 1 << 20;
    auto next = moved.begin();
    for (int64_t start = 0; start < count_ * m; start += kPiece) {
      std::vector<int64_t> rows(std::min(kPiece, count_ * m - start));
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const bool has_moved = next != moved.end() && next->first == start + i;
        rows[i] = has_moved ? (next++)->second : (start + i) % m;
      }
      RETURN_IF_ERROR(Upload(rows, Result<int64_t>(1, m) + start));
    }
    return Upload(is_odd, Result<uint8_t>(2, 1));
  }

  // The run goes on, so the later groups are still given their results.
  absl::Status ReportFailure() {
    ASSIGN_OR_RETURN(const std::vector<int64_t> outcomes, Download<int>(infos, count_));
    const auto failed = std::ranges::find_if(outcomes, [](int64_t info) { return info != 0; });
    if (failed == outcomes.end() || std::exchange(has_failed_, true)) return absl::OkStatus();
    return Upload(std::vector{batch - first_ - (failed - outcomes.begin())},
                  call_.addresses.status);
  }

  // cuBLAS sees x and b as their transposes, and so solves with the transpose of a on the right.
  absl::Status Solve() const {
    const auto& how = std::get<Substitute>(call_.stage.primitive);
    const Layout& a = call_.stage.operands[0].layout;
    const bool is_row_major = a.strides[1] != 1;
    const auto call = [&](auto trsm, auto triangle, auto x, auto... count) {
      const T one{1};
      return Checked(
          trsm(handles_.blas, CUBLAS_SIDE_RIGHT,
               how.lower != is_row_major ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER,
               is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T,
               how.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, n, m, &one, triangle, m,
               x, n, count...));
    };
    RETURN_IF_ERROR(Copy(Operand(1, 0), Result(0, m * n), count_ * m * n));
    if (at_once) {
      ASSIGN_OR_RETURN(T * *triangles, List(0, Operand(0, 0), a.strides[0]));
      ASSIGN_OR_RETURN(T * *solutions, List(1, Result(0, m * n), m * n));
      return call(TENSORD_FOR_T(cublas, trsmBatched_64), triangles, solutions, count_);
    }
    for (int64_t i = 0; i < count_; ++i) {
      RETURN_IF_ERROR(call(TENSORD_FOR_T(cublas, trsm_v2_64), Operand(0, i), Result(0, m * n, i)));
    }
    return absl::OkStatus();
  }

  const SolverApi& api_;
  Handles handles_;
  const LibraryCall& call_;
  // The present group.
  int64_t first_ = 0;
  int64_t count_ = 0;
  bool has_failed_ = false;
  std::byte* on_device_ = nullptr;
  size_t device_bytes_ = 0;
  std::vector<std::byte> on_host_;
};

class Solver final : public Library {
 public:
  ~Solver() override {
    const Lock lock(mutex_);
    for (const auto& entry : handles_) Destroy(entry.second);
  }

  absl::Status Open(CUstream stream) override { return HandlesFor(stream).status(); }

  absl::Status Run(const LibraryCall& call) override {
    ASSIGN_OR_RETURN(const Handles handles, HandlesFor(call.stream));
    const DType dtype = call.stage.operands[0].dtype;
    if (dtype == DType::kFloat32) return Batch<float>(*api_, handles, call).Run();
    if (dtype == DType::kFloat64) return Batch<double>(*api_, handles, call).Run();
    if (dtype == DType::kComplex64) return Batch<cuComplex>(*api_, handles, call).Run();
    return Batch<cuDoubleComplex>(*api_, handles, call).Run();
  }

 private:
  absl::StatusOr<Handles> HandlesFor(CUstream stream) {
    const Lock lock(mutex_);
    if (const auto found = handles_.find(stream); found != handles_.end()) return found->second;
    if (!api_) {
      ASSIGN_OR_RETURN(api_, SolverApi::Load());
    }
    Handles handles;
    if (absl::Status status = Create(stream, handles); !status.ok()) {
      Destroy(handles);
      return status;
    }
    return handles_[stream] = handles;
  }

  absl::Status Create(CUstream stream, Handles& handles) const {
    RETURN_IF_ERROR(Checked(api_->cublasCreate_v2(&handles.blas)));
    RETURN_IF_ERROR(Checked(api_->cublasSetStream_v2(handles.blas, stream)));
    RETURN_IF_ERROR(Checked(api_->cusolverDnCreate(&handles.solver)));
    RETURN_IF_ERROR(Checked(api_->cusolverDnSetStream(handles.solver, stream)));
    return Checked(api_->cusolverDnCreateParams(&handles.params));
  }

  void Destroy(const Handles& handles) const {
    if (handles.params != nullptr) api_->cusolverDnDestroyParams(handles.params);
    if (handles.solver != nullptr) api_->cusolverDnDestroy(handles.solver);
    if (handles.blas != nullptr) api_->cublasDestroy_v2(handles.blas);
  }

  // Set once, before any stream has its handles.
  std::optional<SolverApi> api_;
  Mutex mutex_;
  std::map<CUstream, Handles> handles_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

size_t SolverWorkspaceBytes(const Stage& stage) { return Grouping(stage).end; }

std::unique_ptr<Library> MakeSolver() { return std::make_unique<Solver>(); }

}  // namespace tensord::cuda
