#include "kernels/cpu/product_tiles.h"

namespace tensord::cpu {

ProductTiles::ProductTiles(const Factors& factors, MultiplierPtr multiplier,
                           const Multiplier::Tiling& most, const Processor& processor)
    : factors_(factors),
      multiplier_(std::move(multiplier)),
      tiling_(most),
      weights_(processor.weights),
      height_(Evenly(factors.m, most.height, most.rows)),
      width_(Evenly(factors.n, most.width, most.columns)) {
  constexpr int64_t kShortestSide = 48;
  const auto [a, b, sum, m, k, n, batch] = factors;
  // Threads end together if each has several tiles. A multiplier whose bits depend on the tile
  // takes no smaller ones.
  const bool is_long = static_cast<double>(batch * m * n) * static_cast<double>(k) >= 1 << 21;
  while (is_long && batch * down() * across() < 6 * int64_t{processor.threads}) {
    const int64_t height = height_ > kShortestSide ? Evenly(m, height_ / 2, most.rows) : height_;
    const int64_t width = width_ > kShortestSide ? Evenly(n, width_ / 2, most.columns) : width_;
    if (height < height_ && (height_ > 2 * width_ || width >= width_)) {
      height_ = height;
    } else if (width < width_) {
      width_ = width;
    } else {
      break;
    }
  }
}

void ProductTiles::ForEach(const Launch& launch, absl::FunctionRef<void(const Tile&)> body) const {
  const auto run = [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      const int64_t row = index / across() % down() * height_;
      const int64_t column = index % across() * width_;
      body({index / across() / down(), row, std::min(height_, factors_.m - row), column,
            std::min(width_, factors_.n - column)});
    }
  };
  const int64_t elements = std::min(height_, factors_.m) * std::min(width_, factors_.n);
  launch.InParallel(factors_.batch * down() * across(), elements * factors_.k / 4 + 64, run);
}

int64_t ProductTiles::PlaceOf(const Block& whole, int64_t row, int64_t column) const {
  const int64_t strips = DivideRoundingUp(whole.columns, tiling_.columns);
  return (row / depth() * strips + column / tiling_.columns) * multiplier_->packing().bytes;
}

BufferPtr ProductTiles::Packed(const Launch& launch, const MapInput& operand,
                               const Block& whole) const {
  const auto [bytes, format] = multiplier_->packing();
  if (bytes == 0 || whole.rows * whole.columns < kWorthKeeping ||
      launch.addresses.buffers.empty()) {
    return nullptr;
  }
  const int64_t layers = DivideRoundingUp(whole.rows, depth());
  const int64_t blocks = DivideRoundingUp(whole.columns, width_);
  const auto pack = [&](std::byte* out) {
    launch.InParallel(layers * blocks, depth() * width_, [&](int64_t first, int64_t count) {
      for (int64_t index = first; index < first + count; ++index) {
        const int64_t row = index / blocks * depth();
        const int64_t column = index % blocks * width_;
        multiplier_->Pack(whole.Part(row, std::min(depth(), whole.rows - row), column,
                                     std::min(width_, whole.columns - column)),
                          out + PlaceOf(whole, row, column));
      }
    });
    return !launch.stop.stop_requested();
  };
  const Layout layout{
      {whole.rows, whole.columns}, {whole.down, whole.along}, operand.layout.offset};
  return weights_.Find(*launch.addresses.buffers[operand.index],
                       {whole.dtype, layout, format, depth()}, PlaceOf(whole, layers * depth(), 0),
                       pack);
}

}  // namespace tensord::cpu
