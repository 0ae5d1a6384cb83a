// Matrix products, a tile of the result at a time. No operand is ever widened whole.
#include "kernels/cpu/launch.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

// A smaller weight stays in the cache, where packing it costs little.
constexpr int64_t kWorthKeeping = 1 << 14;

// Integers wrap, so the low bits of a wider sum are right. For bools it must not come round to 0.
DType SumDType(DType dtype, int64_t k) {
  if (IsInexact(dtype)) return Widened(dtype);
  return SizeOf(dtype) == 8 || k > UINT32_MAX ? DType::kUint64 : DType::kUint32;
}

struct Product : Factors {
  const MapInput& left;
  const MapInput& right;
  DType dtype;

  Product(DType dtype, const MapInput& left, const MapInput& right)
      : Factors{left.dtype,
                right.dtype,
                SumDType(dtype, left.layout.shape.back()),
                left.layout.shape.end()[-2],
                left.layout.shape.back(),
                right.layout.shape.back()},
        left(left),
        right(right),
        dtype(dtype) {
    batch = ElementCount(left.layout.shape) / (m * k);
  }

  // Whether the right operand is one matrix that is worth packing ahead.
  bool has_weight() const {
    return ElementCount(right.layout.shape) == k * n && k * n >= kWorthKeeping;
  }
};

// Thousands of matrices at a time, since setting out on each would take longer than it does.
void MultiplySmall(const Product& x, const Launch& launch) {
  const auto multiply = launch.kernels.gemms[static_cast<size_t>(x.sum)].multiply_small;
  const auto size = static_cast<int64_t>(SizeOf(x.sum));
  const int64_t most = kBand / 2 / std::max({x.m * x.k, x.k * x.n, x.m * x.n});
  launch.InParallel(x.batch, x.m * x.k * x.n / 2 + 16, [&](int64_t first, int64_t total) {
    std::byte* const a = Scratch<Use::kLeft>(most * x.m * x.k * size);
    std::byte* const b = Scratch<Use::kRight>(most * x.k * x.n * size + Gemm::kOverrun);
    std::byte* const c = Scratch(most * x.m * x.n * size + Gemm::kOverrun);
    for (int64_t at = first; at < first + total; at += most) {
      const int64_t count = std::min(most, first + total - at);
      const auto read = [&](const MapInput& operand, int64_t elements, std::byte* room) {
        Convert(launch.kernels, launch.buffers[operand.index], operand.dtype, operand.layout, x.sum,
                room, at * elements, count * elements);
      };
      read(x.left, x.m * x.k, a);
      read(x.right, x.k * x.n, b);
      multiply(a, b, c, count, x.m, x.k, x.n);
      Converted(launch.kernels, {c, x.sum, count, x.m * x.n, x.m * x.n}, x.dtype,
                launch.output + at * x.m * x.n * SizeOf(x.dtype));
    }
  });
}

// Where OpenBLAS is as fast as we are, few rows still gain from a weight that is packed ahead.
MultiplierPtr MultiplierFor(const Product& x, const VectorKernels& kernels) {
  MultiplierPtr best;
  if (HasDotProducts(kernels, x)) best = OneDnnMultiplier(kernels, x);
  if (!best && x.has_weight() && x.m <= 128 && x.n >= 64) best = OwnMultiplier(kernels, x);
  return best ? best : PlainMultiplier(kernels, x);
}

class Tiles : Product {
 public:
  Tiles(const Product& product, const Processor& processor)
      : Product(product),
        weights_(processor.weights),
        multiplier_(MultiplierFor(product, processor.kernels)),
        tiling_(multiplier_->tiling()),
        height_(Evenly(m, tiling_.height, tiling_.rows)),
        width_(Evenly(n, tiling_.width, tiling_.columns)) {
    // Threads end together if each has several tiles.
    const bool is_short = static_cast<double>(m) * k * n * batch < 1 << 21;
    while (!is_short && batch * down() * across() < 4 * processor.threads) {
      const int64_t height = height_ > 48 ? Evenly(m, height_ / 2, tiling_.rows) : height_;
      const int64_t width = width_ > 48 ? Evenly(n, width_ / 2, tiling_.columns) : width_;
      if (height < height_ && (height_ > 2 * width_ || width >= width_)) {
        height_ = height;
      } else if (width < width_) {
        width_ = width;
      } else {
        break;
      }
    }
  }

  void operator()(const Launch& launch) const {
    const BufferPtr packed = Packed(launch);
    launch.InParallel(batch * down() * across(), height_ * width_ * k / 4 + 64,
                      [&](int64_t first, int64_t count) {
                        for (int64_t tile = first; tile < first + count; ++tile) {
                          RunTile(launch, packed.get(), tile / across() / down(),
                                  tile / across() % down() * height_, tile % across() * width_);
                        }
                      });
  }

 private:
  int64_t down() const { return DivideRoundingUp(m, height_); }
  int64_t across() const { return DivideRoundingUp(n, width_); }

  // Of a block in the packed weight.
  int64_t PlaceOf(int64_t row, int64_t column) const {
    return (row / tiling_.depth * DivideRoundingUp(n, tiling_.columns) + column / tiling_.columns) *
           multiplier_->packing().bytes;
  }

  BufferPtr Packed(const Launch& launch) const {
    const auto [bytes, format] = multiplier_->packing();
    if (bytes == 0 || !has_weight() || launch.addresses.buffers.empty()) return nullptr;
    const int64_t layers = DivideRoundingUp(k, tiling_.depth);
    const auto pack = [&](std::byte* out) {
      const Block whole = MatrixOf(launch, right, 0);
      launch.InParallel(layers * across(), tiling_.depth * width_,
                        [&](int64_t first, int64_t count) {
                          for (int64_t block = first; block < first + count; ++block) {
                            const int64_t row = block / across() * tiling_.depth;
                            const int64_t column = block % across() * width_;
                            multiplier_->Pack(whole.Part(row, std::min(tiling_.depth, k - row),
                                                         column, std::min(width_, n - column)),
                                              out + PlaceOf(row, column));
                          }
                        });
      return !launch.stop.stop_requested();
    };
    return weights_.Find(*launch.addresses.buffers[right.index],
                         {b, right.layout, format, tiling_.depth},
                         PlaceOf(layers * tiling_.depth, 0), pack);
  }

  void RunTile(const Launch& launch, const Buffer* packed, int64_t matrix, int64_t row,
               int64_t column) const {
    const int64_t rows = std::min(height_, m - row);
    const int64_t columns = std::min(width_, n - column);
    const auto size = static_cast<int64_t>(SizeOf(dtype));
    std::byte* const out = launch.output + ((matrix * m + row) * n + column) * size;
    const bool in_place = HasTheBitsOf(dtype, sum);
    std::byte* const sums = in_place ? out : Scratch(rows * columns * SizeOf(sum));
    const Block first = MatrixOf(launch, left, matrix);
    const Block second = MatrixOf(launch, right, matrix);
    for (int64_t done = 0; done < k && !launch.stop.stop_requested(); done += tiling_.depth) {
      const int64_t depth = std::min(tiling_.depth, k - done);
      multiplier_->Multiply(first.Part(row, rows, done, depth),
                            second.Part(done, depth, column, columns),
                            packed != nullptr ? packed->data() + PlaceOf(done, column) : nullptr,
                            {sums, in_place ? n : columns, done > 0});
    }
    if (in_place) return;
    const bool is_whole = columns == n;
    const Block results = Converted(launch.kernels, {sums, sum, rows, columns, columns}, dtype,
                                    is_whole ? out : Scratch<Use::kLeft>(rows * columns * size));
    for (int64_t i = 0; i < rows && !is_whole; ++i) {
      std::memcpy(out + i * n * size, results.At(i, 0), columns * size);
    }
  }

  PackedWeights& weights_;
  MultiplierPtr multiplier_;
  Multiplier::Tiling tiling_;
  // Of a tile.
  int64_t height_;
  int64_t width_;
};

}  // namespace

Prepared Prepare(const Matmul& matmul, const Kernel& kernel, const Processor& processor) {
  const Product x(matmul.dtype, kernel.stages[0].operands[0], kernel.stages[0].operands[1]);
  if (!IsComplex(x.sum) && (std::max({x.m, x.k, x.n}) <= 16 || x.m * x.k * x.n <= 128)) {
    return {std::bind_front(MultiplySmall, x)};
  }
  return {Tiles(x, processor)};
}

}  // namespace tensord::cpu
