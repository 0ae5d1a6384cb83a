// Matrix products, a tile of the result at a time. BLAS reads operands of its own dtypes where they
// lie; others are converted a panel at a time, so no operand is ever widened whole.
#include "kernels/cpu/matmul.h"

#include <climits>
#include <cstring>

#include <cblas.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

void Blas(DType dtype, int m, int k, int n, const Panel& a, const Panel& b, void* c, int64_t stride,
          bool adds) {
  const auto call = [&]<class T>(auto gemm, auto one, auto kept, T* sums) {
    gemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
         b.transposed ? CblasTrans : CblasNoTrans, m, n, k, one, reinterpret_cast<const T*>(a.data),
         static_cast<int>(a.stride), reinterpret_cast<const T*>(b.data), static_cast<int>(b.stride),
         kept, sums, static_cast<int>(stride));
  };
  const float kept = adds ? 1 : 0;
  const std::array<Complex64, 2> factors = {{{1, 0}, {kept, 0}}};
  const std::array<Complex128, 2> wide_factors = {{{1, 0}, {kept, 0}}};
  if (dtype == DType::kFloat32) return call(cblas_sgemm, 1.0F, kept, static_cast<float*>(c));
  if (dtype == DType::kFloat64) return call(cblas_dgemm, 1.0, kept, static_cast<double*>(c));
  if (dtype == DType::kComplex64) return call(cblas_cgemm, &factors.front(), &factors.back(), c);
  call(cblas_zgemm, &wide_factors.front(), &wide_factors.back(), c);
}

class Product {
 public:
  Product(DType dtype, const Stage& stage, const VectorKernels& kernels)
      : kernels_(kernels),
        a_(stage.operands[0]),
        b_(stage.operands[1]),
        m_(a_.layout.shape.end()[-2]),
        k_(a_.layout.shape.back()),
        n_(b_.layout.shape.back()),
        batch_(ElementCount(a_.layout.shape) / (m_ * k_)),
        dtype_(dtype),
        sum_dtype_(SumDType(dtype, k_)),
        size_(static_cast<int64_t>(SizeOf(sum_dtype_))),
        // A call to BLAS costs as much as some hundred multiplications.
        by_blas_(IsComplex(dtype) || (IsInexact(dtype) && m_ * k_ * n_ > 128)) {
    // Large tiles spare BLAS repacking, and many keep threads busy. Neither count is the threads',
    // which may not change a result.
    const int64_t side = by_blas_ ? 512 : 128;
    height_ = std::min(m_, side);
    width_ = std::min(n_, side);
    while (std::max(height_, width_) > 128 && batch_ * down() * across() < 4) {
      int64_t& longer = height_ >= width_ ? height_ : width_;
      longer = DivideRoundingUp(longer, 2);
    }
    depth_ = std::min(k_, by_blas_ ? 4096 / size_ : 256);
  }

  void operator()(const Launch& launch) const {
    launch.InParallel(batch_ * down() * across(), height_ * width_ * k_ + 64,
                      [&](int64_t first, int64_t count) {
                        for (int64_t tile = first; tile < first + count; ++tile) {
                          RunTile(launch, tile / across() / down(),
                                  tile / across() % down() * height_, tile % across() * width_);
                        }
                      });
  }

 private:
  // Integers wrap, so the low bits of a wider sum are right. For bools it must not come round to 0.
  static DType SumDType(DType dtype, int64_t k) {
    if (IsInexact(dtype)) return Widened(dtype);
    return SizeOf(dtype) == 8 || k > UINT32_MAX ? DType::kUint64 : DType::kUint32;
  }

  int64_t down() const { return DivideRoundingUp(m_, height_); }
  int64_t across() const { return DivideRoundingUp(n_, width_); }

  bool HasTheBitsOfASum(DType dtype) const {
    return dtype == sum_dtype_ ||
           (IsInteger(dtype) && IsInteger(sum_dtype_) && SizeOf(dtype) == SizeOf(sum_dtype_));
  }

  // `offset` is that of its first element.
  Panel PanelOf(const Launch& launch, const MapInput& x, int64_t offset, int64_t rows,
                int64_t columns, std::byte* room) const {
    int64_t outer = x.layout.strides.end()[-2];
    int64_t inner = x.layout.strides.back();
    const bool transposed = by_blas_ && (inner != 1 || outer < x.layout.shape.back());
    if (transposed) {
      std::swap(outer, inner);
      std::swap(rows, columns);
    }
    const std::byte* data = launch.buffers[x.index] + offset * SizeOf(x.dtype);
    if (HasTheBitsOfASum(x.dtype) && inner == 1 &&
        (by_blas_ ? outer <= INT_MAX : outer == columns)) {
      return {data, outer, transposed};
    }
    Convert(kernels_, data, x.dtype, {{rows, columns}, {outer, inner}}, sum_dtype_, room);
    return {room, columns, transposed};
  }

  void RunTile(const Launch& launch, int64_t matrix, int64_t row, int64_t column) const {
    const int64_t rows = std::min(height_, m_ - row);
    const int64_t columns = std::min(width_, n_ - column);
    const auto result_size = static_cast<int64_t>(SizeOf(dtype_));
    std::byte* const out = launch.output + ((matrix * m_ + row) * n_ + column) * result_size;
    std::byte* const room = Scratch((rows * columns + (rows + columns) * depth_) * size_);
    std::byte* const room_a = room + rows * columns * size_;
    std::byte* const room_b = room_a + rows * depth_ * size_;
    const bool in_place = HasTheBitsOfASum(dtype_) && (by_blas_ || columns == n_);
    std::byte* const sums = in_place ? out : room;
    const int64_t stride = in_place ? n_ : columns;
    const PanelProduct multiply(kernels_, sum_dtype_, std::min(m_, n_));
    if (!by_blas_) std::memset(sums, 0, rows * columns * size_);

    for (int64_t done = 0; done < k_ && !launch.stop.stop_requested(); done += depth_) {
      const int64_t depth = std::min(depth_, k_ - done);
      const Panel a = PanelOf(launch, a_, a_.layout.OffsetOf((matrix * m_ + row) * k_ + done), rows,
                              depth, room_a);
      const Panel b = PanelOf(launch, b_, b_.layout.OffsetOf((matrix * k_ + done) * n_ + column),
                              depth, columns, room_b);
      if (by_blas_) {
        multiply(rows, depth, columns, a, b, sums, stride, /*adds=*/done > 0);
      } else {
        kernels_.loops.multiply_add[static_cast<size_t>(sum_dtype_)](sums, a.data, b.data, rows,
                                                                     depth, columns);
      }
    }
    const int64_t pieces = in_place ? 0 : (columns == n_ ? 1 : rows);
    for (int64_t i = 0; i < pieces; ++i) {
      Convert(kernels_, sums + i * columns * size_, sum_dtype_,
              Layout::RowMajor({rows / pieces * columns}), dtype_, out + i * n_ * result_size);
    }
  }

  const VectorKernels& kernels_;
  const MapInput& a_;
  const MapInput& b_;
  int64_t m_;
  int64_t k_;
  int64_t n_;
  int64_t batch_;
  DType dtype_;
  DType sum_dtype_;
  int64_t size_;
  bool by_blas_;
  // Of a tile, and how much of k it takes at once.
  int64_t height_;
  int64_t width_;
  int64_t depth_;
};

}  // namespace

void Convert(const VectorKernels& kernels, const std::byte* data, DType from, const Layout& layout,
             DType to, std::byte* out) {
  MapProgram program{{{from, layout.Collapsed()}}, {}, ElementCount(layout.shape)};
  if (from != to) program.instructions.push_back({Opcode::kCast, to, {0}});
  Interpreter(program, kernels).Run({&data, 1}, 0, program.count, out);
}

// OpenBLAS is the faster for thin matrices, which ours would pad.
PanelProduct::PanelProduct(const VectorKernels& kernels, DType dtype, int64_t least)
    : dtype_(dtype), own_(least >= 16 ? kernels.loops.gemm[static_cast<size_t>(dtype)] : nullptr) {}

void PanelProduct::operator()(int64_t m, int64_t k, int64_t n, const Panel& a, const Panel& b,
                              void* c, int64_t stride, bool adds) const {
  if (own_ != nullptr) return own_(m, k, n, a, b, c, stride, adds);
  if (std::max(a.stride, stride) <= INT_MAX) return Blas(dtype_, m, k, n, a, b, c, stride, adds);
  const auto size = static_cast<int64_t>(SizeOf(dtype_));
  for (int64_t i = 0; i < m; ++i) {  // A single row needs no stride.
    const Panel row = a.transposed ? Panel{a.data + i * size, a.stride, true}
                                   : Panel{a.data + i * a.stride * size, k, false};
    Blas(dtype_, 1, k, n, row, b, static_cast<std::byte*>(c) + i * stride * size, n, adds);
  }
}

Prepared Prepare(const Matmul& matmul, const Kernel& kernel, const Processor& processor) {
  return {Product(matmul.dtype, kernel.stages[0], processor.kernels)};
}

void KeepBlasOnItsCallersThread() { openblas_set_num_threads(1); }

}  // namespace tensord::cpu
