#include "kernels/cpu/multiplier.h"

#include <climits>

#include <cblas.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/own_multiplier.h"

namespace tensord::cpu {
namespace {

class Blas final : public Multiplier {
 public:
  Blas(const VectorKernels& kernels, const Factors& x) : kernels_(kernels), dtype_(x.sum) {
    // Large tiles spare it repacking, and many keep threads busy. Its bits depend on the tile, so
    // that may not depend on the threads.
    int64_t height = std::min<int64_t>(x.m, 512);
    int64_t width = std::min<int64_t>(x.n, 512);
    while (std::max(height, width) > 128 &&
           x.batch * DivideRoundingUp(x.m, height) * DivideRoundingUp(x.n, width) < 4) {
      int64_t& longer = height >= width ? height : width;
      longer = DivideRoundingUp(longer, 2);
    }
    tiling_ = {height, 4096 / static_cast<int64_t>(SizeOf(dtype_)), width, height, width};
  }

  void Multiply(const Block& a, const Block& b, const std::byte* /*packed*/,
                const Sums& c) const override {
    const Block left = Readable<Use::kLeft>(a);
    const Block right = Readable<Use::kRight>(b);
    if (c.stride <= INT_MAX) return Call(left, right, c);
    for (int64_t i = 0; i < a.rows; ++i) {  // A single row needs no stride.
      Call(left.Part(i, 1, 0, a.columns), right,
           {c.data + i * c.stride * SizeOf(dtype_), b.columns, c.adds});
    }
  }

 private:
  template <Use kUse>
  Block Readable(const Block& x) const {
    const Block runs = x.AsItLies();
    if (x.dtype == dtype_ && runs.is_row_major() && runs.down <= INT_MAX) return x;
    return ConvertedAsItLies(kernels_, x, dtype_, RoomFor<kUse>(x, dtype_));
  }

  void Call(const Block& a, const Block& b, const Sums& c) const {
    const auto order = [](const Block& x) { return x.is_row_major() ? CblasNoTrans : CblasTrans; };
    const auto call = [&]<class T>(auto gemm, auto one, auto kept, T* sums) {
      gemm(CblasRowMajor, order(a), order(b), a.rows, b.columns, a.columns, one,
           reinterpret_cast<const T*>(a.data), a.AsItLies().down,
           reinterpret_cast<const T*>(b.data), b.AsItLies().down, kept, sums, c.stride);
    };
    void* const out = c.data;
    const float kept = c.adds ? 1 : 0;
    const std::array<Complex64, 2> factors = {{{1, 0}, {kept, 0}}};
    const std::array<Complex128, 2> wide = {{{1, 0}, {kept, 0}}};
    if (dtype_ == DType::kFloat32) return call(cblas_sgemm, 1.0F, kept, static_cast<float*>(out));
    if (dtype_ == DType::kFloat64) return call(cblas_dgemm, 1.0, kept, static_cast<double*>(out));
    if (dtype_ == DType::kComplex64) return call(cblas_cgemm, &factors[0], &factors[1], out);
    call(cblas_zgemm, &wide[0], &wide[1], out);
  }

  const VectorKernels& kernels_;
  DType dtype_;
};

}  // namespace

// OpenBLAS is the faster for a few columns, which ours would pad.
MultiplierPtr PlainMultiplier(const VectorKernels& kernels, const Factors& factors) {
  const Gemm& gemm = kernels.gemms[static_cast<size_t>(factors.sum)];
  const bool is_ours = !IsInexact(factors.sum) || (gemm.beats_blas && factors.n >= gemm.columns);
  return is_ours ? MultiplierPtr(OwnMultiplier::For(kernels, factors))
                 : std::make_shared<Blas>(kernels, factors);
}

Block MatrixOf(const Launch& launch, const MapInput& operand, int64_t index) {
  const Layout& layout = operand.layout;
  const int64_t rows = layout.shape.end()[-2];
  const int64_t columns = layout.shape.back();
  const int64_t offset = layout.OffsetOf(index * rows * columns) * SizeOf(operand.dtype);
  return {launch.buffers[operand.index] + offset,
          operand.dtype,
          rows,
          columns,
          layout.strides.end()[-2],
          layout.strides.back()};
}

void Convert(const VectorKernels& kernels, const std::byte* data, DType from, const Layout& layout,
             DType to, std::byte* out, int64_t begin, int64_t count) {
  MapProgram program{{{from, layout.Collapsed()}}, {}, ElementCount(layout.shape)};
  if (!HasTheBitsOf(from, to)) program.instructions.push_back({Opcode::kCast, to, {0}});
  Interpreter(program, kernels).Run({&data, 1}, begin, count, out);
}

Block Converted(const VectorKernels& kernels, const Block& x, DType dtype, std::byte* room) {
  Convert(kernels, x.data, x.dtype, {{x.rows, x.columns}, {x.down, x.along}}, dtype, room, 0,
          x.rows * x.columns);
  return {room, dtype, x.rows, x.columns, x.columns};
}

Block ConvertedAsItLies(const VectorKernels& kernels, const Block& x, DType dtype,
                        std::byte* room) {
  const Block copy = Converted(kernels, x.AsItLies(), dtype, room);
  return x.is_column_major() ? copy.Transposed() : copy;
}

void KeepBlasOnItsCallersThread() { openblas_set_num_threads(1); }

}  // namespace tensord::cpu
