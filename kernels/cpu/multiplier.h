// The ways to multiply two blocks, which matmul, convolution and attention share.
#pragma once

#include <memory>

#include "kernels/core/layout.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {

// A product of [m, k] and [k, n], and the dtype that it is summed in: a float that is no half type,
// uint32 or uint64.
struct Factors {
  DType a;
  DType b;
  DType sum;
  int64_t m;
  int64_t k;
  int64_t n;
  // How many of them there are.
  int64_t batch = 1;
};

// Immutable. It works on its caller's thread, and converts no more than a block at a time.
class Multiplier {
 public:
  // The largest blocks that suit it, and what smaller ones are multiples of.
  struct Tiling {
    int64_t height;
    int64_t depth;
    int64_t width;
    int64_t rows;
    int64_t columns;
  };
  // How it rearranges the right operand, which can be done once for many products.
  struct Packing {
    // Of each `columns` columns of a block. It is 0 if nothing can be packed ahead.
    int64_t bytes = 0;
    // Multipliers that agree in this and in `depth` pack an operand alike.
    int64_t format = 0;
  };

  virtual ~Multiplier() = default;

  const Tiling& tiling() const { return tiling_; }
  const Packing& packing() const { return packing_; }

  // `packed` is aligned to a cache line.
  virtual void Pack(const Block& /*b*/, std::byte* /*packed*/) const {}
  // `packed` is null, or `b` as Pack wrote it. That changes no result.
  virtual void Multiply(const Block& a, const Block& b, const std::byte* packed,
                        const Sums& c) const = 0;

 protected:
  Tiling tiling_{};
  Packing packing_;
};

using MultiplierPtr = std::shared_ptr<const Multiplier>;

// Our own or OpenBLAS, whichever is the faster for operands that are not packed ahead.
MultiplierPtr PlainMultiplier(const VectorKernels& kernels, const Factors& factors);

// Integers wrap, so the sign makes no difference to a sum that is no wider.
inline bool HasTheBitsOf(DType dtype, DType wanted) {
  return dtype == wanted ||
         (IsInteger(dtype) && IsInteger(wanted) && SizeOf(dtype) == SizeOf(wanted));
}

// One matrix of an operand whose last two axes are the rows and columns.
Block MatrixOf(const Launch& launch, const MapInput& operand, int64_t index);

// Writes `count` elements of a layout from `begin` on to `out`, in another dtype.
void Convert(const VectorKernels& kernels, const std::byte* data, DType from, const Layout& layout,
             DType to, std::byte* out, int64_t begin, int64_t count);

// With an element to spare, which a Gemm may read.
template <Use kUse>
std::byte* RoomFor(const Block& x, DType dtype) {
  return Scratch<kUse>((x.rows * x.columns + 1) * SizeOf(dtype));
}

// A row-major copy with no gaps, in `room`.
Block Converted(const VectorKernels& kernels, const Block& x, DType dtype, std::byte* room);
// The same, but column-major if `x` is.
Block ConvertedAsItLies(const VectorKernels& kernels, const Block& x, DType dtype, std::byte* room);

}  // namespace tensord::cpu
