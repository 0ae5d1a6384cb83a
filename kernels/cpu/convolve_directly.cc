// Convolution that gathers nothing. The product has a row for each window, which it reads from a
// padded copy of the images, and a column for each filter, so that the kernels are its weight.
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/own_multiplier.h"
#include "kernels/cpu/product_tiles.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/walker.h"

namespace tensord::cpu {
namespace {

// What the windows cover of an image and its padding.
Triple ReachOf(const Convolution& x) {
  Triple reach;
  for (size_t axis = 0; axis < 3; ++axis) {
    reach[axis] = (x.convolve.extents[axis] - 1) * x.convolve.strides[axis] +
                  (x.window[axis] - 1) * x.convolve.dilations[axis] + 1;
  }
  return reach;
}

class Direct : Convolution {
 public:
  Direct(const Convolution& x, const Factors& factors, const Processor& processor)
      : Convolution(x),
        size_(static_cast<int64_t>(SizeOf(convolve.dtype))),
        reach_(ReachOf(x)),
        pitch_((DivideRoundingUp(CountOf(reach_) * size_, kCacheLine) | 1) * kCacheLine),
        multiplier_(OwnMultiplier::For(processor.kernels, factors)),
        tiles_(factors, multiplier_, Halved(multiplier_->tiling()), processor) {}

  size_t workspace_bytes() const { return batch * groups * channels * pitch_; }

  void operator()(const Launch& launch) const {
    launch.InParallel(batch * groups * channels * reach_[0] * reach_[1], 2 * reach_[2] + 16,
                      [&](int64_t first, int64_t count) { Pad(launch, first, count); });
    const std::byte* const data = launch.buffers[kernels.index] + kernels.layout.offset * size_;
    const Block weights = Block{data, convolve.dtype, groups * filters, terms, terms}.Transposed();
    const BufferPtr packed = tiles_.Packed(launch, kernels, weights);
    tiles_.ForEach(launch, [&](const auto& tile) { RunTile(launch, tile, weights, packed); });
  }

 private:
  // The sums stay in the cache until they are turned.
  static Multiplier::Tiling Halved(Multiplier::Tiling tiling) {
    tiling.height /= 2;
    tiling.width /= 2;
    return tiling;
  }

  // In bytes, within a padded channel.
  int64_t OffsetOf(const Triple& place, const Triple& steps) const {
    return ((place[0] * steps[0] * reach_[1] + place[1] * steps[1]) * reach_[2] +
            place[2] * steps[2]) *
           size_;
  }

  // Writes so many lines of the workspace.
  void Pad(const Launch& launch, int64_t first, int64_t count) const {
    const Layout& layout = images.layout;
    const Triple extents = LastThree(layout.shape);
    const Triple& padding = convolve.padding;
    const int64_t begin = std::clamp<int64_t>(padding[2], 0, reach_[2]);
    const int64_t end = std::clamp(padding[2] + extents[2], begin, reach_[2]);
    const Triple all = {batch * groups * channels, reach_[0], reach_[1]};
    int64_t source = 0;
    Triple place = PlaceOf(first, all);
    for (int64_t i = 0; i < count; ++i, Advance(place, all)) {
      const auto [channel, z, y] = place;
      if (i == 0 || (z == 0 && y == 0)) {
        const auto [image, group, own] = PlaceOf(channel, {batch, groups, channels});
        source = layout.offset + image * layout.strides[0] + group * layout.strides[1] +
                 own * layout.strides[2];
      }
      const Triple at = {z - padding[0], y - padding[1], begin - padding[2]};
      const bool is_inside =
          end > begin && at[0] >= 0 && at[0] < extents[0] && at[1] >= 0 && at[1] < extents[1];
      int64_t from = source;
      for (size_t axis = 0; axis < 3 && is_inside; ++axis)
        from += at[axis] * layout.strides[3 + axis];
      std::byte* const line =
          launch.addresses.workspace + channel * pitch_ + (z * reach_[1] + y) * reach_[2] * size_;
      VisitSize(size_,
                [&, length = is_inside ? end - begin : 0, step = layout.strides[5]]<class T>(T) {
                  const T* const in = reinterpret_cast<const T*>(launch.buffers[images.index]);
                  T* const out = reinterpret_cast<T*>(line);
                  std::fill_n(out, reach_[2], T{});
                  for (int64_t j = 0; j < length; ++j) out[begin + j] = in[from + j * step];
                });
    }
  }

  void RunTile(const Launch& launch, const ProductTiles::Tile& tile, const Block& weights,
               const BufferPtr& packed) const {
    const auto [group, row, rows, filter, columns] = tile;
    auto* const corners =
        reinterpret_cast<int64_t*>(Scratch<Use::kLeft>((rows + tiles_.depth()) * sizeof(int64_t)));
    int64_t* const offsets = corners + rows;
    Triple place = PlaceOf(row % plane, convolve.extents);
    for (int64_t i = 0, image = row / plane; i < rows; ++i) {
      corners[i] = (image * groups + group) * channels * pitch_ + OffsetOf(place, convolve.strides);
      if (Advance(place, convolve.extents)) ++image;
    }

    std::byte* const sums = Scratch(rows * columns * size_);
    const int64_t column = group * filters + filter;
    Triple tap{};
    for (int64_t done = 0, channel = 0; done < terms; done += tiles_.depth()) {
      if (launch.stop.stop_requested()) return;
      const int64_t depth = std::min(tiles_.depth(), terms - done);
      for (int64_t i = 0; i < depth; ++i) {
        offsets[i] = channel * pitch_ + OffsetOf(tap, convolve.dilations);
        if (Advance(tap, window)) ++channel;
      }
      multiplier_->Multiply(Windows{launch.addresses.workspace, rows, depth, corners, offsets},
                            weights.Part(done, depth, column, columns),
                            tiles_.BlockOf(packed, weights, done, column),
                            {sums, columns, done > 0});
    }

    const Block results{sums, convolve.dtype, rows, columns, columns};
    for (int64_t done = 0, length = 0; done < rows; done += length) {
      const int64_t at = row + done;
      length = std::min(rows - done, plane - at % plane);
      const int64_t first = (at / plane * groups * filters + column) * plane + at % plane;
      WriteTransposed(results.Part(done, length, 0, columns), launch.output + first * size_, plane);
    }
  }

  int64_t size_;
  Triple reach_;
  // In bytes, of a padded channel. An odd number of cache lines spreads them over the cache's sets.
  int64_t pitch_;
  std::shared_ptr<const OwnMultiplier> multiplier_;
  ProductTiles tiles_;
};

}  // namespace

std::optional<Prepared> PrepareDirectly(const Convolution& x, const Processor& processor) {
  const DType dtype = x.convolve.dtype;
  const Gemm& gemm = processor.kernels.gemms[static_cast<size_t>(dtype)];
  // A window of one tap is a plain product, and a short sum would not pay for turning its result.
  if (gemm.multiply_windows == nullptr || !gemm.beats_blas || x.filters % gemm.columns != 0 ||
      x.taps == 1 || x.terms < 64) {
    return std::nullopt;
  }
  // The copy must not be mostly padding, nor take the memory that a large call needs.
  auto copied = static_cast<double>(x.batch * x.groups * x.channels);
  for (const int64_t extent : ReachOf(x)) copied *= static_cast<double>(extent);
  const auto given = static_cast<double>(ElementCount(x.images.layout.shape));
  if (copied > std::min(3 * given, 0x1p24)) return std::nullopt;
  const Direct direct(x, {dtype, dtype, dtype, x.batch * x.plane, x.terms, x.filters, x.groups},
                      processor);
  return Prepared{direct, direct.workspace_bytes()};
}

}  // namespace tensord::cpu
