// Matrix products, a tile of the result at a time. No operand is ever widened whole.
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/own_multiplier.h"
#include "kernels/cpu/product_tiles.h"

namespace tensord::cpu {
namespace {

// Integers wrap, so the low bits of a wider sum are right. For bools it must not come round to 0.
DType SumDType(DType dtype, int64_t k) {
  if (IsInexact(dtype)) return Widened(dtype);
  return SizeOf(dtype) == 8 || k > UINT32_MAX ? DType::kUint64 : DType::kUint32;
}

Factors FactorsOf(DType dtype, const MapInput& left, const MapInput& right) {
  const Shape& shape = left.layout.shape;
  Factors factors{left.dtype,      right.dtype,  SumDType(dtype, shape.back()),
                  shape.end()[-2], shape.back(), right.layout.shape.back()};
  factors.batch = ElementCount(Shape(shape.begin(), shape.end() - 2));
  return factors;
}

struct Product : Factors {
  const MapInput& left;
  const MapInput& right;
  DType dtype;

  Product(DType dtype, const MapInput& left, const MapInput& right)
      : Factors(FactorsOf(dtype, left, right)), left(left), right(right), dtype(dtype) {}

  // Whether the right operand is one matrix that is worth packing ahead.
  bool has_weight() const {
    return ElementCount(right.layout.shape) == k * n && k * n >= ProductTiles::kWorthKeeping;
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
  if (!best && x.has_weight() && x.m <= 128 && x.n >= 64) best = OwnMultiplier::For(kernels, x);
  return best ? best : PlainMultiplier(kernels, x);
}

class TiledProduct : Product {
 public:
  TiledProduct(const Product& product, const Processor& processor)
      : Product(product),
        multiplier_(MultiplierFor(product, processor.kernels)),
        tiles_(product, multiplier_, multiplier_->tiling(), processor) {}

  void operator()(const Launch& launch) const {
    const BufferPtr packed =
        has_weight() ? tiles_.Packed(launch, right, MatrixOf(launch, right, 0)) : nullptr;
    tiles_.ForEach(launch, [&](const auto& tile) { RunTile(launch, tile, packed); });
  }

 private:
  void RunTile(const Launch& launch, const ProductTiles::Tile& tile,
               const BufferPtr& packed) const {
    const auto [matrix, row, rows, column, columns] = tile;
    const auto size = static_cast<int64_t>(SizeOf(dtype));
    std::byte* const out = launch.output + ((matrix * m + row) * n + column) * size;
    const bool in_place = HasTheBitsOf(dtype, sum);
    std::byte* const sums = in_place ? out : Scratch(rows * columns * SizeOf(sum));
    const Block first = MatrixOf(launch, left, matrix);
    const Block second = MatrixOf(launch, right, matrix);
    for (int64_t done = 0; done < k && !launch.stop.stop_requested(); done += tiles_.depth()) {
      const int64_t depth = std::min(tiles_.depth(), k - done);
      multiplier_->Multiply(
          first.Part(row, rows, done, depth), second.Part(done, depth, column, columns),
          tiles_.BlockOf(packed, second, done, column), {sums, in_place ? n : columns, done > 0});
    }
    if (in_place) return;
    const bool is_whole = columns == n;
    const Block results = Converted(launch.kernels, {sums, sum, rows, columns, columns}, dtype,
                                    is_whole ? out : Scratch<Use::kLeft>(rows * columns * size));
    for (int64_t i = 0; i < rows && !is_whole; ++i) {
      std::memcpy(out + i * n * size, results.At(i, 0), columns * size);
    }
  }

  MultiplierPtr multiplier_;
  ProductTiles tiles_;
};

}  // namespace

Prepared Prepare(const Matmul& matmul, const Kernel& kernel, const Processor& processor) {
  const Product x(matmul.dtype, kernel.stages[0].operands[0], kernel.stages[0].operands[1]);
  if (!IsComplex(x.sum) && (std::max({x.m, x.k, x.n}) <= 16 || x.m * x.k * x.n <= 128)) {
    return {std::bind_front(MultiplySmall, x)};
  }
  return {TiledProduct(x, processor)};
}

}  // namespace tensord::cpu
