// Matrix products through cuBLAS.
#include <array>
#include <map>

#include <cublas_v2.h>

#include "kernels/core/device.h"
#include "kernels/core/errors.h"
#include "kernels/core/mutex.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/libraries.h"

namespace tensord::cuda {
namespace {

absl::Status Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Error(status == CUBLAS_STATUS_ALLOC_FAILED ? Reason::kOutOfMemory : Reason::kUnspecified,
               "cuBLAS failed with status {}", static_cast<int>(status));
}

cudaDataType TypeOf(DType dtype) {
  constexpr std::array kTypes = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F,
                                 CUDA_R_64F, CUDA_C_32F,  CUDA_C_64F};
  return kTypes[static_cast<int>(dtype) - static_cast<int>(DType::kFloat16)];
}

// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
std::pair<cublasOperation_t, int64_t> OperationAndStride(const Layout& layout) {
  const int64_t outer = layout.strides.end()[-2];
  const int64_t inner = layout.strides.back();
  if (inner == 1 && outer >= layout.shape.back()) return {CUBLAS_OP_N, outer};
  return {CUBLAS_OP_T, inner};
}

// One call takes the last batch axes, as far as they have one stride, forwards.
struct Batch {
  int64_t together = 1;
  std::array<int64_t, 2> strides = {0, 0};
  int64_t calls = 1;
};

Batch BatchOf(const Layout& a, const Layout& b) {
  Batch batch;
  auto& [together, strides, calls] = batch;
  for (size_t axis = a.shape.size() - 2; axis-- > 0;) {
    if (together * calls == 1) strides = {std::abs(a.strides[axis]), std::abs(b.strides[axis])};
    const bool follows = calls == 1 && a.strides[axis] == together * strides[0] &&
                         b.strides[axis] == together * strides[1];
    (follows ? together : calls) *= a.shape[axis];
  }
  return batch;
}

class Blas final : public Library {
 public:
  ~Blas() override {
    const Lock lock(mutex_);
    for (const auto& entry : handles_) destroy_(entry.second);
  }

  absl::Status Open(CUstream stream) override { return HandleFor(stream).status(); }
  absl::Status Run(const LibraryCall& call) override;

 private:
  absl::Status Load() {
    ASSIGN_OR_RETURN(void* library,
                     OpenLibrary("cuBLAS", fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR)));
    RETURN_IF_ERROR(Resolve(library, "cublasCreate_v2", create_));
    RETURN_IF_ERROR(Resolve(library, "cublasDestroy_v2", destroy_));
    RETURN_IF_ERROR(Resolve(library, "cublasSetStream_v2", set_stream_));
    RETURN_IF_ERROR(Resolve(library, "cublasSetMathMode", set_math_mode_));
    return Resolve(library, "cublasGemmStridedBatchedEx_64", gemm_);
  }

  // One for each stream, since a handle that serves several may not repeat its results.
  absl::StatusOr<cublasHandle_t> HandleFor(CUstream stream) {
    const Lock lock(mutex_);
    if (gemm_ == nullptr) RETURN_IF_ERROR(Load());
    if (!handles_.contains(stream)) {
      cublasHandle_t handle = nullptr;
      RETURN_IF_ERROR(Check(create_(&handle)));
      handles_[stream] = handle;
      RETURN_IF_ERROR(Check(set_stream_(handle, stream)));
      // The default mode has no TF32. This keeps partial sums of half types in float32 too.
      RETURN_IF_ERROR(
          Check(set_math_mode_(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)));
    }
    return handles_[stream];
  }

  decltype(&cublasCreate_v2) create_ = nullptr;
  decltype(&cublasDestroy_v2) destroy_ = nullptr;
  decltype(&cublasSetStream_v2) set_stream_ = nullptr;
  decltype(&cublasSetMathMode) set_math_mode_ = nullptr;
  decltype(&cublasGemmStridedBatchedEx_64) gemm_ = nullptr;
  Mutex mutex_;
  std::map<CUstream, cublasHandle_t> handles_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Blas::Run(const LibraryCall& call) {
  const Stage& stage = call.stage;
  const Addresses& addresses = call.addresses;
  ASSIGN_OR_RETURN(cublasHandle_t handle, HandleFor(call.stream));
  const DType given = stage.operands[0].dtype;
  const DType dtype = std::get<Matmul>(stage.primitive).dtype;
  const Layout& a = stage.operands[0].layout;
  const Layout& b = stage.operands[1].layout;
  const auto [m, k, n] = std::array{a.shape.end()[-2], a.shape.back(), b.shape.back()};

  const auto [together, strides, calls] = BatchOf(a, b);
  const bool wide = PartOf(dtype) == DType::kFloat64;
  alignas(16) const Complex64 one{1, 0};
  alignas(16) const Complex128 wide_one{1, 0};
  alignas(16) const Complex128 zero{0, 0};
  const auto [op_a, stride_a] = OperationAndStride(a);
  const auto [op_b, stride_b] = OperationAndStride(b);
  const auto at = [&](const MapInput& x, int64_t position) {
    return addresses.inputs[x.index] + x.layout.OffsetOf(position) * SizeOf(given);
  };
  for (int64_t matrix = 0; matrix < calls * together; matrix += together) {
    RETURN_IF_ERROR(CheckNotStopped(call.stop));
    // The transpose of the result is the product of the transposes in reverse order.
    RETURN_IF_ERROR(Check(
        gemm_(handle, op_b, op_a, n, m, k, wide ? static_cast<const void*>(&wide_one) : &one,
              at(stage.operands[1], matrix * k * n), TypeOf(given), stride_b, strides[1],
              at(stage.operands[0], matrix * m * k), TypeOf(given), stride_a, strides[0], &zero,
              addresses.outputs[0] + matrix * m * n * SizeOf(dtype), TypeOf(dtype), n, m * n,
              together, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)));
  }
  return absl::OkStatus();
}

}  // namespace

bool SuitsBlas(const Stage& stage) {
  const auto* matmul = std::get_if<Matmul>(&stage.primitive);
  if (matmul == nullptr) return false;
  // Calls with less to do than this would cost more than our own kernel, which needs just one.
  constexpr int64_t kProductsPerCall = 1 << 22;
  const Layout& a = stage.operands[0].layout;
  const Layout& b = stage.operands[1].layout;
  const int64_t calls = BatchOf(a, b).calls;
  if (calls > 16 && ElementCount(a.shape) / calls * b.shape.back() < kProductsPerCall) return false;
  const DType given = stage.operands[0].dtype;
  return IsInexact(given) && given == stage.operands[1].dtype &&
         (matmul->dtype == given || matmul->dtype == Widened(given));
}

std::unique_ptr<Library> MakeBlas() { return std::make_unique<Blas>(); }

}  // namespace tensord::cuda
