// Our own product of two blocks, around the loops of gemm.h. A band of rows of `a` stays in the
// cache while it meets each strip of `b`.
#pragma once

#include "kernels/cpu/multiplier.h"

namespace tensord::cpu {

class OwnMultiplier final : public Multiplier {
 public:
  // Null if the instruction set has no loop for such factors.
  static std::shared_ptr<const OwnMultiplier> For(const VectorKernels& kernels,
                                                  const Factors& factors);

  // `dtype` is that of the Gemm.
  OwnMultiplier(const VectorKernels& kernels, const Factors& factors, DType dtype);

  void Pack(const Block& b, std::byte* packed) const override;
  void Multiply(const Block& a, const Block& b, const std::byte* packed,
                const Sums& c) const override;
  // For floats that are summed in their own dtype.
  void Multiply(const Windows& a, const Block& b, const std::byte* packed, const Sums& c) const;

 private:
  // The distances are in bytes.
  struct Strips {
    const std::byte* data;
    DType dtype;
    int64_t pitch;
    int64_t apart;
  };

  template <class Left>
  void MultiplyBands(const Left& a, const Block& b, const std::byte* packed, const Sums& c) const;
  int64_t PitchOf(DType dtype) const;
  Strips StripsOf(const Block& b, const std::byte* packed) const;
  Strips PackedNow(Block b) const;
  Block Readable(const Block& a) const;

  const VectorKernels& kernels_;
  const Gemm& gemm_;
  // Of the factors, and of the strips that are packed ahead.
  DType dtype_;
  DType kept_;
  int64_t sum_size_;
};

}  // namespace tensord::cpu
