// Attention, a block of queries at a time. The block's scores for some keys stay in the cache while
// they become weights and weigh the values, whose sums are kept in the result.
#include <limits>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/network_loops.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kKeys = ScoreRow::kMostKeys;
// Of a panel of an operand.
constexpr int64_t kColumns = 256;

template <class T>
class Attention {
 public:
  Attention(const Attend& attend, const Stage& stage, const VectorKernels& kernels)
      : attend_(attend),
        operands_(stage.operands),
        queries_(operands_[0].layout.shape.end()[-2]),
        depth_(operands_[0].layout.shape.back()),
        keys_(operands_[2].layout.shape.end()[-2]),
        width_(operands_[2].layout.shape.back()),
        batch_(ElementCount(operands_[0].layout.shape) / (queries_ * depth_)),
        // Blocks of equal height, in whole strips of our product.
        height_(DivideRoundingUp(queries_, 6 * DivideRoundingUp(queries_, 144)) * 6),
        multiplier_(PlainMultiplier(kernels, {kDType, kDType, kDType, queries_, depth_, keys_})),
        weigh_(NetworkLoopsAt(kernels.index).weigh[static_cast<size_t>(kDType)]) {}

  void operator()(const Launch& launch) const {
    const int64_t down = DivideRoundingUp(queries_, height_);
    launch.InParallel(batch_ * down, height_ * keys_ * (depth_ + width_) + 512,
                      [&](int64_t first, int64_t count) {
                        for (int64_t block = first; block < first + count; ++block) {
                          RunBand(launch, block / down, block % down * height_);
                        }
                      });
  }

 private:
  static constexpr DType kDType = DTypeOf<T>();

  // ScoreRow::state.
  struct State {
    T largest = std::numeric_limits<T>::lowest();
    T total = 0;
  };

  struct Band {
    const Launch& launch;
    int64_t matrix;
    int64_t top;
    int64_t rows;
    T* sums;
    T* scores;
    State* states;
    // For part of the bias.
    std::byte* room;
  };

  void RunBand(const Launch& launch, int64_t matrix, int64_t top) const {
    const int64_t rows = std::min(height_, queries_ - top);
    const size_t bytes = rows * kKeys * sizeof(T);
    std::byte* const room = Scratch(2 * bytes + rows * sizeof(State));
    T* const sums = reinterpret_cast<T*>(launch.output) + (matrix * queries_ + top) * width_;
    T* const scores = reinterpret_cast<T*>(room + bytes);
    auto* const states = reinterpret_cast<State*>(scores + rows * kKeys);
    std::fill_n(states, rows, State());
    const Band band{launch, matrix, top, rows, sums, scores, states, room};

    const int64_t seen = attend_.causal ? std::min(keys_, top + rows) : keys_;
    for (int64_t first = 0; first < seen; first += kKeys) {
      const int64_t keys = std::min(kKeys, seen - first);
      Score(band, first, keys);
      if (launch.stop.stop_requested()) return;
      Weigh(band, first, keys);
      AddValues(band, first, keys);
    }
    for (int64_t i = 0; i < rows; ++i) {
      const T total = states[i].total;
      T* const row = sums + i * width_;
      std::transform(row, row + width_, row, [=](T sum) { return total == 0 ? 0 : sum / total; });
    }
  }

  void Score(const Band& band, int64_t first, int64_t keys) const {
    const Block query = MatrixOf(band.launch, operands_[0], band.matrix);
    const Block key = MatrixOf(band.launch, operands_[1], band.matrix).Transposed();
    for (int64_t done = 0; done < depth_ && !band.launch.stop.stop_requested(); done += kColumns) {
      const int64_t depth = std::min(kColumns, depth_ - done);
      multiplier_->Multiply(query.Part(band.top, band.rows, done, depth),
                            key.Part(done, depth, first, keys), nullptr,
                            {reinterpret_cast<std::byte*>(band.scores), kKeys, done > 0});
    }
  }

  void Weigh(const Band& band, int64_t first, int64_t keys) const {
    const bool has_bias = operands_.size() > 3;
    const DType dtype = has_bias && operands_[3].dtype == DType::kBool ? DType::kBool : kDType;
    Block bias{};
    if (has_bias) {
      const Block whole = MatrixOf(band.launch, operands_[3], band.matrix);
      bias = whole.Part(band.top, whole.down == 0 ? 1 : band.rows, first, keys);
      if (bias.dtype != dtype || bias.along != 1) {
        bias = Converted(band.launch.kernels, bias, dtype, band.room);
      }
      if (whole.down == 0) bias.down = 0;
    }
    for (int64_t i = 0; i < band.rows; ++i, bias.data = bias.At(1, 0)) {
      const int64_t reach = attend_.causal ? band.top + i + 1 - first : keys;
      weigh_({.scores = band.scores + i * kKeys,
              .keys = keys,
              .visible = std::clamp<int64_t>(reach, 0, keys),
              .scale = attend_.scale,
              .bias = dtype == kDType ? bias.data : nullptr,
              .mask = dtype == kDType ? nullptr : reinterpret_cast<const bool*>(bias.data),
              .state = band.states + i,
              .sums = band.sums + i * width_,
              .width = width_});
    }
  }

  void AddValues(const Band& band, int64_t first, int64_t keys) const {
    const Block value = MatrixOf(band.launch, operands_[2], band.matrix);
    const Block weights{reinterpret_cast<const std::byte*>(band.scores), kDType, band.rows, keys,
                        kKeys};
    for (int64_t done = 0; done < width_ && !band.launch.stop.stop_requested(); done += kColumns) {
      multiplier_->Multiply(
          weights, value.Part(first, keys, done, std::min(kColumns, width_ - done)), nullptr,
          {reinterpret_cast<std::byte*>(band.sums + done), width_, first > 0});
    }
  }

  const Attend& attend_;
  const std::vector<MapInput>& operands_;
  int64_t queries_;
  int64_t depth_;
  int64_t keys_;
  int64_t width_;
  int64_t batch_;
  // Of a band.
  int64_t height_;
  MultiplierPtr multiplier_;
  void (*weigh_)(const ScoreRow& row);
};

}  // namespace

Prepared Prepare(const Attend& attend, const Kernel& kernel, const Processor& processor) {
  const Stage& stage = kernel.stages[0];
  if (stage.operands[0].dtype == DType::kFloat64) {
    return {Attention<double>(attend, stage, processor.kernels)};
  }
  return {Attention<float>(attend, stage, processor.kernels)};
}

}  // namespace tensord::cpu
