// Our own product of two blocks, around the loops of gemm.h.
#include "kernels/cpu/multiplier.h"

namespace tensord::cpu {
namespace {

constexpr size_t Index(DType dtype) { return static_cast<size_t>(dtype); }

// A band of rows of `a` stays in the cache while it meets each strip of `b`.
class Own final : public Multiplier {
 public:
  Own(const VectorKernels& kernels, const Factors& x, DType dtype)
      : kernels_(kernels),
        gemm_(kernels.gemms[Index(dtype)]),
        dtype_(dtype),
        kept_(gemm_.multiply[Index(x.b)] != nullptr ? x.b : dtype),
        sum_size_(static_cast<int64_t>(SizeOf(x.sum))) {
    const int64_t terms = gemm_.terms_per_step;
    tiling_ = {528, Evenly(x.k, 256 * terms, terms), 1024 / sum_size_, Gemm::kRows, gemm_.columns};
    packing_ = {tiling_.depth * gemm_.columns * static_cast<int64_t>(SizeOf(kept_)),
                static_cast<int64_t>(dtype)};
  }

  void Pack(const Block& b, std::byte* packed) const override {
    const Strips strips = PackedNow(b);
    for (int64_t i = 0; i * gemm_.columns < b.columns; ++i) {
      const Block strip{strips.data + i * strips.apart, dtype_, 1,
                        strips.apart / static_cast<int64_t>(SizeOf(dtype_)), 0};
      Converted(kernels_, strip, kept_, packed + i * packing_.bytes);
    }
  }

  void Multiply(const Block& a, const Block& b, const std::byte* packed,
                const Sums& c) const override {
    const Strips strips = packed != nullptr ? Strips{packed, kept_, PitchOf(kept_), packing_.bytes}
                          : IsCompact(b)    ? InPlace(b)
                                            : PackedNow(b);
    const int64_t count = DivideRoundingUp(b.columns, gemm_.columns);
    const int64_t steps = DivideRoundingUp(a.columns, gemm_.terms_per_step);
    const auto steps_for = [&](int64_t rows) {
      return steps * DivideRoundingUp(rows, Gemm::kRows);
    };
    const auto multiply = gemm_.multiply[Index(strips.dtype)];
    const int64_t height = Evenly(a.rows, kBandHeight, Gemm::kRows);

    Fetcher fetcher;
    // A few strips take so little work for each element that memory must never pause.
    if (packed == nullptr && count <= 4) {
      fetcher.Start(1, b.Part(b.rows, b.rows, 0, b.columns), steps_for(a.rows) * count);
    }
    for (int64_t top = 0; top < a.rows; top += height) {
      const int64_t rows = std::min(height, a.rows - top);
      fetcher.Start(0, BandAfter(a, top, height), steps_for(rows) * count);
      const Block band = Readable(a.Part(top, rows, 0, a.columns));
      for (int64_t i = 0; i < count; ++i) {
        const std::byte* const strip = strips.data + i * strips.apart;
        if (packed != nullptr && top == 0) {
          fetcher.Start(1, {strip + strips.apart, DType::kUint8, 1, strips.apart, strips.apart},
                        steps_for(rows));
        }
        const int64_t column = i * gemm_.columns;
        multiply(band, {strip, strips.pitch, std::min(gemm_.columns, b.columns - column)},
                 {c.data + (top * c.stride + column) * sum_size_, c.stride, c.adds}, fetcher);
      }
    }
  }

 private:
  static constexpr int64_t kBandHeight = 144;

  // The distances are in bytes.
  struct Strips {
    const std::byte* data;
    DType dtype;
    int64_t pitch;
    int64_t apart;
  };

  // The one that is likely to be read next: further down, or else at the top of the next block.
  static Block BandAfter(const Block& a, int64_t top, int64_t height) {
    const int64_t next = top + height;
    if (next < a.rows) return a.Part(next, std::min(height, a.rows - next), 0, a.columns);
    const bool is_whole = a.down == a.columns;
    return a.Part(is_whole ? a.rows : 0, std::min(height, a.rows), is_whole ? 0 : a.columns,
                  a.columns);
  }

  int64_t PitchOf(DType dtype) const {
    return gemm_.columns * gemm_.terms_per_step * static_cast<int64_t>(SizeOf(dtype));
  }

  // Whether it is as good as packed: its rows fall into different sets of the L1 cache.
  bool IsCompact(const Block& b) const {
    const int64_t pitch = b.down * b.element_size();
    return gemm_.terms_per_step == 1 && b.dtype == dtype_ && b.is_row_major() &&
           b.columns % gemm_.columns == 0 &&
           (pitch * b.rows <= 32 << 10 || (pitch < 2048 && pitch % (2 * kCacheLine) != 0));
  }

  Strips InPlace(const Block& b) const {
    return {b.data, b.dtype, b.down * b.element_size(), gemm_.columns * b.element_size()};
  }

  Strips PackedNow(Block b) const {
    if (!HasTheBitsOf(b.dtype, dtype_) || !b.AsItLies().is_row_major()) {
      b = ConvertedAsItLies(kernels_, b, dtype_, RoomFor<Use::kRight>(b, dtype_));
    }
    const int64_t bytes = DivideRoundingUp(b.rows, gemm_.terms_per_step) * PitchOf(dtype_);
    std::byte* const room =
        Scratch<Use::kPacked>(DivideRoundingUp(b.columns, gemm_.columns) * bytes);
    gemm_.pack(b, room);
    return {room, dtype_, PitchOf(dtype_), bytes};
  }

  Block Readable(const Block& a) const {
    if (gemm_.terms_per_step > 1)
      return Converted(kernels_, a, dtype_, RoomFor<Use::kLeft>(a, dtype_));
    // Rows that are a multiple of a page apart would share a set of the L1 cache.
    const bool is_near = a.is_row_major() ? a.down * a.element_size() % 4096 != 0
                                          : a.down == 1 && a.along * a.element_size() <= 1024;
    if (HasTheBitsOf(a.dtype, dtype_) && is_near) return a;
    return ConvertedAsItLies(kernels_, a, dtype_, RoomFor<Use::kLeft>(a, dtype_));
  }

  const VectorKernels& kernels_;
  const Gemm& gemm_;
  // Of the factors, and of the strips that are packed ahead.
  DType dtype_;
  DType kept_;
  int64_t sum_size_;
};

}  // namespace

MultiplierPtr OwnMultiplier(const VectorKernels& kernels, const Factors& factors) {
  const auto is_short = [](DType dtype) { return Promote(dtype, DType::kInt16) == DType::kInt16; };
  const bool in_pairs = factors.sum == DType::kUint32 && is_short(factors.a) &&
                        is_short(factors.b) && kernels.gemms[Index(DType::kInt16)].columns > 0;
  const DType dtype = in_pairs ? DType::kInt16 : factors.sum;
  if (kernels.gemms[Index(dtype)].columns == 0) return nullptr;
  return std::make_shared<Own>(kernels, factors, dtype);
}

}  // namespace tensord::cpu
