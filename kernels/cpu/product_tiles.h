// How a product is shared out among threads, and its weight kept packed.
#pragma once

#include "kernels/cpu/multiplier.h"

namespace tensord::cpu {

class ProductTiles {
 public:
  struct Tile {
    int64_t matrix;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  // A smaller weight stays in the cache, where packing it costs little.
  static constexpr int64_t kWorthKeeping = 1 << 14;

  // `most` is the multiplier's tiling, or one with smaller tiles.
  ProductTiles(const Factors& factors, MultiplierPtr multiplier, const Multiplier::Tiling& most,
               const Processor& processor);

  void ForEach(const Launch& launch, absl::FunctionRef<void(const Tile&)> body) const;

  // The packed copy of a right operand, which is `whole`, or else null.
  BufferPtr Packed(const Launch& launch, const MapInput& operand, const Block& whole) const;
  // Its block that starts there. `packed` may be null, and then so is that.
  const std::byte* BlockOf(const BufferPtr& packed, const Block& whole, int64_t row,
                           int64_t column) const {
    return packed != nullptr ? packed->data() + PlaceOf(whole, row, column) : nullptr;
  }

  // How many terms a multiplication takes.
  int64_t depth() const { return tiling_.depth; }

 private:
  int64_t down() const { return DivideRoundingUp(factors_.m, height_); }
  int64_t across() const { return DivideRoundingUp(factors_.n, width_); }
  int64_t PlaceOf(const Block& whole, int64_t row, int64_t column) const;

  Factors factors_;
  MultiplierPtr multiplier_;
  Multiplier::Tiling tiling_;
  PackedWeights& weights_;
  int64_t height_;
  int64_t width_;
};

}  // namespace tensord::cpu
