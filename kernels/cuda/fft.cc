// Fourier transforms through cuFFT.
#include <optional>
#include <set>

#include <cufftXt.h>

#include "kernels/core/errors.h"
#include "kernels/core/lru_cache.h"
#include "kernels/core/mutex.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/libraries.h"

namespace tensord::cuda {
namespace {

// A plan holds tables and code on the GPU, of which cuFFT does not tell the size. Each counts as
// this much, and as one line of its spectrum.
constexpr size_t kBytesPerPlan = 4 << 20;
constexpr size_t kBytesForPlans = 256 << 20;

absl::Status Check(cufftResult result) {
  if (result == CUFFT_SUCCESS) return absl::OkStatus();
  return Error(result == CUFFT_ALLOC_FAILED ? Reason::kOutOfMemory : Reason::kUnspecified,
               "cuFFT failed with status {}", static_cast<int>(result));
}

struct Functions {
  static absl::StatusOr<Functions> Load() {
    Functions table;
    ASSIGN_OR_RETURN(table.driver, Driver::Load());
    ASSIGN_OR_RETURN(void* library,
                     OpenLibrary("cuFFT", fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR)));
    RETURN_IF_ERROR(Resolve(library, "cufftCreate", table.create));
    RETURN_IF_ERROR(Resolve(library, "cufftDestroy", table.destroy));
    RETURN_IF_ERROR(Resolve(library, "cufftSetAutoAllocation", table.set_auto_allocation));
    RETURN_IF_ERROR(Resolve(library, "cufftMakePlanMany64", table.make_plan));
    RETURN_IF_ERROR(Resolve(library, "cufftSetStream", table.set_stream));
    RETURN_IF_ERROR(Resolve(library, "cufftSetWorkArea", table.set_work_area));
    RETURN_IF_ERROR(Resolve(library, "cufftXtExec", table.execute));
    return table;
  }

  Driver driver;
  decltype(&cufftCreate) create;
  decltype(&cufftDestroy) destroy;
  decltype(&cufftSetAutoAllocation) set_auto_allocation;
  decltype(&cufftMakePlanMany64) make_plan;
  decltype(&cufftSetStream) set_stream;
  decltype(&cufftSetWorkArea) set_work_area;
  decltype(&cufftXtExec) execute;
};

bool GivesReals(const Fourier& fourier) {
  return fourier.signal == Fourier::Signal::kReal && fourier.inverse;
}

// A plan has one axis for its batch, which is the longer of `outer` and `inner`. The other is a
// loop of calls. Real lines are rows, so they take one call and stay aligned as complex numbers
// would.
struct Geometry {
  explicit Geometry(const Stage& stage) {
    const auto& fourier = std::get<Fourier>(stage.primitive);
    const Shape& shape = stage.operands[0].layout.shape;
    const bool wide = PartOf(stage.operands[0].dtype) == DType::kFloat64;
    const bool real = fourier.signal == Fourier::Signal::kReal;
    const bool along_inner = shape[2] > shape[0];
    type = !real             ? (wide ? CUFFT_Z2Z : CUFFT_C2C)
           : fourier.inverse ? (wide ? CUFFT_Z2D : CUFFT_C2R)
                             : (wide ? CUFFT_D2Z : CUFFT_R2C);
    length = fourier.length;
    in_extent = shape[1];
    out_extent = real && !fourier.inverse ? length / 2 + 1 : length;
    stride = shape[2];
    batch = shape[along_inner ? 2 : 0];
    in_distance = along_inner ? 1 : in_extent * stride;
    out_distance = along_inner ? 1 : out_extent * stride;
    calls = shape[along_inner ? 0 : 2];
    call_distance = along_inner ? length * stride : 1;
  }

  std::string Key() const {
    return fmt::format("{} {} {} {} {}", static_cast<int>(type), length, stride, batch,
                       in_distance);
  }

  cufftType type;
  long long length;
  long long in_extent;
  long long out_extent;
  int64_t stride;
  int64_t batch;
  int64_t in_distance;
  int64_t out_distance;
  int64_t calls;
  int64_t call_distance;
};

// Several streams may run it at once, since each call brings its own work area.
class Plan {
 public:
  explicit Plan(const Functions& functions) : functions_(functions) {}

  ~Plan() {
    const Lock lock(mutex_);
    for (CUstream stream : streams_) functions_.driver.cuStreamSynchronize(stream);
    if (handle_) functions_.destroy(*handle_);
  }

  absl::Status Make(Geometry g) {
    cufftHandle handle = 0;
    RETURN_IF_ERROR(Check(functions_.create(&handle)));
    handle_ = handle;
    RETURN_IF_ERROR(Check(functions_.set_auto_allocation(handle, 0)));
    return Check(functions_.make_plan(handle, 1, &g.length, &g.in_extent, g.stride, g.in_distance,
                                      &g.out_extent, g.stride, g.out_distance, g.type, g.batch,
                                      &work_bytes_));
  }

  size_t work_bytes() const { return work_bytes_; }

  absl::Status Run(CUstream stream, std::byte* work, const std::byte* in, std::byte* out,
                   bool inverse) {
    const Lock lock(mutex_);
    streams_.insert(stream);
    RETURN_IF_ERROR(Check(functions_.set_stream(*handle_, stream)));
    if (work != nullptr) RETURN_IF_ERROR(Check(functions_.set_work_area(*handle_, work)));
    return Check(functions_.execute(*handle_, const_cast<std::byte*>(in), out,
                                    inverse ? CUFFT_INVERSE : CUFFT_FORWARD));
  }

 private:
  const Functions& functions_;
  std::optional<cufftHandle> handle_;
  size_t work_bytes_ = 0;
  Mutex mutex_;
  // Those that may have work that needs its tables.
  std::set<CUstream> streams_ ABSL_GUARDED_BY(mutex_);
};

class Fft final : public Library {
 public:
  absl::Status Open(CUstream /*stream*/) override {
    const Lock lock(mutex_);
    if (is_loaded_) return absl::OkStatus();
    ASSIGN_OR_RETURN(functions_, Functions::Load());
    is_loaded_ = true;
    return absl::OkStatus();
  }

  absl::Status Run(const LibraryCall& call) override {
    RETURN_IF_ERROR(Open(call.stream));
    const auto& fourier = std::get<Fourier>(call.stage.primitive);
    const MapInput& operand = call.stage.operands[0];
    const auto size = static_cast<int64_t>(SizeOf(operand.dtype));
    const Geometry geometry(call.stage);
    std::shared_ptr<Plan> plan = plans_.Find(geometry.Key());
    if (plan == nullptr) {
      plan = std::make_shared<Plan>(functions_);
      RETURN_IF_ERROR(plan->Make(geometry));
      plan = plans_.Insert(geometry.Key(), plan, kBytesPerPlan + geometry.in_extent * size);
    }
    std::byte* work = nullptr;
    if (plan->work_bytes() > 0) {
      ASSIGN_OR_RETURN(work, call.allocate(plan->work_bytes()));
    }
    const std::byte* in = call.addresses.inputs[operand.index] + operand.layout.offset * size;
    if (GivesReals(fourier)) {
      RETURN_IF_ERROR(CopySpectra(call, geometry, in));
      in = call.addresses.workspace;
    }
    for (int64_t i = 0; i < geometry.calls; ++i) {
      RETURN_IF_ERROR(CheckNotStopped(call.stop));
      const int64_t offset = i * geometry.call_distance * size;
      RETURN_IF_ERROR(plan->Run(call.stream, work, in + offset, call.addresses.outputs[0] + offset,
                                fourier.inverse));
    }
    return absl::OkStatus();
  }

 private:
  // To the workspace. cuFFT overwrites the spectrum of a real signal, and its result is undefined
  // unless the terms that must be real are.
  absl::Status CopySpectra(const LibraryCall& call, const Geometry& geometry, const std::byte* in) {
    const Driver& driver = functions_.driver;
    const auto check = [&](CUresult result) { return driver.Check(result, "copying a spectrum"); };
    const auto copy = reinterpret_cast<CUdeviceptr>(call.addresses.workspace);
    const size_t part = SizeOf(PartOf(call.stage.operands[0].dtype));
    const size_t pitch = geometry.in_extent * 2 * part;
    const auto clear = [&](size_t offset) {
      return check(
          driver.cuMemsetD2D8Async(copy + offset, pitch, 0, part, geometry.batch, call.stream));
    };
    RETURN_IF_ERROR(check(driver.cuMemcpyDtoDAsync(copy, reinterpret_cast<CUdeviceptr>(in),
                                                   geometry.batch * pitch, call.stream)));
    RETURN_IF_ERROR(clear(part));
    return geometry.length % 2 == 0 ? clear(pitch - part) : absl::OkStatus();
  }

  Mutex mutex_;
  bool is_loaded_ ABSL_GUARDED_BY(mutex_) = false;
  // Constant once it is loaded.
  Functions functions_{};
  LruCache<Plan> plans_{kBytesForPlans};
};

}  // namespace

size_t FftWorkspaceBytes(const Stage& stage) {
  const MapInput& operand = stage.operands[0];
  if (!GivesReals(std::get<Fourier>(stage.primitive))) return 0;
  return ElementCount(operand.layout.shape) * SizeOf(operand.dtype);
}

std::unique_ptr<Library> MakeFft() { return std::make_unique<Fft>(); }

}  // namespace tensord::cuda
