#include "kernels/cpu/own_multiplier.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kBandHeight = 144;

constexpr size_t Index(DType dtype) { return static_cast<size_t>(dtype); }

// The one that is likely to be read next: further down, or else at the top of the next block.
Block BandAfter(const Block& a, int64_t top, int64_t height) {
  const int64_t next = top + height;
  if (next < a.rows) return a.Part(next, std::min(height, a.rows - next), 0, a.columns);
  const bool is_whole = a.down == a.columns;
  return a.Part(is_whole ? a.rows : 0, std::min(height, a.rows), is_whole ? 0 : a.columns,
                a.columns);
}

}  // namespace

std::shared_ptr<const OwnMultiplier> OwnMultiplier::For(const VectorKernels& kernels,
                                                        const Factors& factors) {
  const auto is_short = [](DType dtype) { return Promote(dtype, DType::kInt16) == DType::kInt16; };
  const bool in_pairs = factors.sum == DType::kUint32 && is_short(factors.a) &&
                        is_short(factors.b) && kernels.gemms[Index(DType::kInt16)].columns > 0;
  const DType dtype = in_pairs ? DType::kInt16 : factors.sum;
  if (kernels.gemms[Index(dtype)].columns == 0) return nullptr;
  return std::make_shared<OwnMultiplier>(kernels, factors, dtype);
}

OwnMultiplier::OwnMultiplier(const VectorKernels& kernels, const Factors& factors, DType dtype)
    : kernels_(kernels),
      gemm_(kernels.gemms[Index(dtype)]),
      dtype_(dtype),
      kept_(gemm_.multiply[Index(factors.b)] != nullptr ? factors.b : dtype),
      sum_size_(static_cast<int64_t>(SizeOf(factors.sum))) {
  const int64_t terms = gemm_.terms_per_step;
  // A strip stays in the L1 cache, and a block of them in L2.
  tiling_ = {528, Evenly(factors.k, 256 * terms, terms), 1024 / sum_size_, Gemm::kRows,
             gemm_.columns};
  packing_ = {tiling_.depth / terms * PitchOf(kept_), static_cast<int64_t>(dtype)};
}

void OwnMultiplier::Pack(const Block& b, std::byte* packed) const {
  const Strips strips = PackedNow(b);
  const int64_t length = strips.apart / static_cast<int64_t>(SizeOf(dtype_));
  for (int64_t i = 0; i * gemm_.columns < b.columns; ++i) {
    Converted(kernels_, {strips.data + i * strips.apart, dtype_, 1, length, length}, kept_,
              packed + i * packing_.bytes);
  }
}

template <class Left>
void OwnMultiplier::MultiplyBands(const Left& a, const Block& b, const std::byte* packed,
                                  const Sums& c) const {
  const Strips strips = StripsOf(b, packed);
  const int64_t count = DivideRoundingUp(b.columns, gemm_.columns);
  const int64_t steps = DivideRoundingUp(a.columns, gemm_.terms_per_step);
  const auto steps_for = [&](int64_t rows) { return steps * DivideRoundingUp(rows, Gemm::kRows); };
  const int64_t height = Evenly(a.rows, kBandHeight, Gemm::kRows);

  Fetcher fetcher;
  const auto multiply = [&](auto loop, const Left& band, int64_t top) {
    for (int64_t i = 0; i < count; ++i) {
      const std::byte* const strip = strips.data + i * strips.apart;
      if (packed != nullptr && top == 0) {
        fetcher.Start(1, {strip + strips.apart, DType::kUint8, 1, strips.apart, strips.apart},
                      steps_for(band.rows));
      }
      const int64_t column = i * gemm_.columns;
      loop(band, {strip, strips.pitch, std::min(gemm_.columns, b.columns - column)},
           {c.data + (top * c.stride + column) * sum_size_, c.stride, c.adds}, fetcher);
    }
  };
  // A few strips take so little work for each element that memory must never pause.
  if (packed == nullptr && count <= 4) {
    fetcher.Start(1, b.Part(b.rows, b.rows, 0, b.columns), steps_for(a.rows) * count);
  }
  for (int64_t top = 0; top < a.rows; top += height) {
    const int64_t rows = std::min(height, a.rows - top);
    if constexpr (kSame<Left, Windows>) {
      multiply(gemm_.multiply_windows, {a.data, rows, a.columns, a.corners + top, a.offsets}, top);
    } else {
      fetcher.Start(0, BandAfter(a, top, height), steps_for(rows) * count);
      multiply(gemm_.multiply[Index(strips.dtype)], Readable(a.Part(top, rows, 0, a.columns)), top);
    }
  }
}

void OwnMultiplier::Multiply(const Block& a, const Block& b, const std::byte* packed,
                             const Sums& c) const {
  MultiplyBands(a, b, packed, c);
}

void OwnMultiplier::Multiply(const Windows& a, const Block& b, const std::byte* packed,
                             const Sums& c) const {
  MultiplyBands(a, b, packed, c);
}

int64_t OwnMultiplier::PitchOf(DType dtype) const {
  return gemm_.columns * gemm_.terms_per_step * static_cast<int64_t>(SizeOf(dtype));
}

OwnMultiplier::Strips OwnMultiplier::StripsOf(const Block& b, const std::byte* packed) const {
  if (packed != nullptr) return {packed, kept_, PitchOf(kept_), packing_.bytes};
  // It is as good as packed if its rows fall into different sets of the L1 cache.
  const int64_t pitch = b.down * b.element_size();
  if (gemm_.terms_per_step == 1 && b.dtype == dtype_ && b.is_row_major() &&
      b.columns % gemm_.columns == 0 &&
      (pitch * b.rows <= 32 << 10 || (pitch < 2048 && pitch % (2 * kCacheLine) != 0))) {
    return {b.data, b.dtype, pitch, PitchOf(b.dtype)};
  }
  return PackedNow(b);
}

OwnMultiplier::Strips OwnMultiplier::PackedNow(Block b) const {
  if (!HasTheBitsOf(b.dtype, dtype_) || !b.AsItLies().is_row_major()) {
    b = ConvertedAsItLies(kernels_, b, dtype_, RoomFor<Use::kRight>(b, dtype_));
  }
  const int64_t bytes = DivideRoundingUp(b.rows, gemm_.terms_per_step) * PitchOf(dtype_);
  std::byte* const room = Scratch<Use::kPacked>(DivideRoundingUp(b.columns, gemm_.columns) * bytes);
  gemm_.pack(b, room);
  return {room, dtype_, PitchOf(dtype_), bytes};
}

Block OwnMultiplier::Readable(const Block& a) const {
  std::byte* const room = RoomFor<Use::kLeft>(a, dtype_);
  const bool splits_a_step = !a.is_row_major() || a.columns % gemm_.terms_per_step != 0;
  if (gemm_.terms_per_step > 1 && splits_a_step) return Converted(kernels_, a, dtype_, room);
  // Rows that are a multiple of a page apart would share a set of the L1 cache.
  const bool is_near = a.is_row_major() ? a.down * a.element_size() % 4096 != 0
                                        : a.down == 1 && a.along * a.element_size() <= 1024;
  if (HasTheBitsOf(a.dtype, dtype_) && is_near) return a;
  return ConvertedAsItLies(kernels_, a, dtype_, room);
}

}  // namespace tensord::cpu
