// Attention, a block of queries at a time. The block's scores for some keys stay in the cache while
// they become weights and weigh the values, whose sums are kept in the result.
#include <climits>
#include <limits>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/network_loops.h"
#include "kernels/cpu/scratch.h"

namespace tensord::cpu {
namespace {

constexpr int64_t kKeys = ScoreRow::kMostKeys;
// Of a panel of an operand.
constexpr int64_t kColumns = 256;

// One matrix of an operand.
struct Matrix {
  const VectorKernels& kernels;
  const MapInput& operand;
  const std::byte* data;

  Matrix(const Launch& launch, const MapInput& operand, int64_t index)
      : kernels(launch.kernels), operand(operand), data(launch.buffers[operand.index]) {
    const Shape& shape = operand.layout.shape;
    data += operand.layout.OffsetOf(index * shape.end()[-2] * shape.back()) *
            static_cast<int64_t>(SizeOf(operand.dtype));
  }

  int64_t row_stride() const { return operand.layout.strides.end()[-2]; }

  // Row-major and in `dtype`: where it lies if it is that already, and else in `room`.
  Panel Part(int64_t row, int64_t rows, int64_t column, int64_t columns, DType dtype,
             std::byte* room) const {
    const int64_t inner = operand.layout.strides.back();
    const int64_t outer = rows > 1 ? row_stride() : columns;
    const std::byte* const first =
        data + (row * row_stride() + column * inner) * static_cast<int64_t>(SizeOf(operand.dtype));
    if (operand.dtype == dtype && inner == 1 && outer >= columns && outer <= INT_MAX) {
      return {first, outer, false};
    }
    Convert(kernels, first, operand.dtype, {{rows, columns}, {outer, inner}}, dtype, room);
    return {room, columns, false};
  }
};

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
        multiply_(kernels, kDType, std::min(queries_, keys_)),
        weigh_(NetworkLoopsAt(kernels.index).weigh[static_cast<size_t>(kDType)]) {}

  void operator()(const Launch& launch) const {
    const int64_t down = DivideRoundingUp(queries_, height_);
    launch.InParallel(batch_ * down, height_ * keys_ * (depth_ + width_) + 512,
                      [&](int64_t first, int64_t count) {
                        for (int64_t block = first; block < first + count; ++block) {
                          RunBlock(launch, block / down, block % down * height_);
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

  struct Block {
    const Launch& launch;
    int64_t matrix;
    int64_t top;
    int64_t rows;
    T* sums;
    T* scores;
    State* states;
    // For a panel each.
    std::array<std::byte*, 2> rooms;
  };

  void RunBlock(const Launch& launch, int64_t matrix, int64_t top) const {
    constexpr size_t kPanelBytes = kKeys * kColumns * sizeof(T);
    const int64_t rows = std::min(height_, queries_ - top);
    std::byte* const room = Scratch(2 * kPanelBytes + rows * (kKeys * sizeof(T) + sizeof(State)));
    T* const sums = reinterpret_cast<T*>(launch.output) + (matrix * queries_ + top) * width_;
    T* const scores = reinterpret_cast<T*>(room + 2 * kPanelBytes);
    auto* const states = reinterpret_cast<State*>(scores + rows * kKeys);
    std::fill_n(states, rows, State());
    const Block block{launch, matrix, top, rows, sums, scores, states, {room, room + kPanelBytes}};

    const int64_t seen = attend_.causal ? std::min(keys_, top + rows) : keys_;
    for (int64_t first = 0; first < seen; first += kKeys) {
      const int64_t keys = std::min(kKeys, seen - first);
      Score(block, first, keys);
      if (launch.stop.stop_requested()) return;
      Weigh(block, first, keys);
      AddValues(block, first, keys);
    }
    for (int64_t i = 0; i < rows; ++i) {
      const T total = states[i].total;
      T* const row = sums + i * width_;
      std::transform(row, row + width_, row, [=](T sum) { return total == 0 ? 0 : sum / total; });
    }
  }

  void Score(const Block& block, int64_t first, int64_t keys) const {
    const Matrix query(block.launch, operands_[0], block.matrix);
    const Matrix key(block.launch, operands_[1], block.matrix);
    for (int64_t done = 0; done < depth_ && !block.launch.stop.stop_requested(); done += kColumns) {
      const int64_t depth = std::min(kColumns, depth_ - done);
      const Panel left = query.Part(block.top, block.rows, done, depth, kDType, block.rooms[0]);
      Panel right = key.Part(first, keys, done, depth, kDType, block.rooms[1]);
      right.transposed = true;
      multiply_(block.rows, depth, keys, left, right, block.scores, kKeys, /*adds=*/done > 0);
    }
  }

  void Weigh(const Block& block, int64_t first, int64_t keys) const {
    const bool has_bias = operands_.size() > 3;
    const DType dtype = has_bias && operands_[3].dtype == DType::kBool ? DType::kBool : kDType;
    Panel bias{};
    if (has_bias) {
      const Matrix whole(block.launch, operands_[3], block.matrix);
      const bool repeats = whole.row_stride() == 0;
      bias = whole.Part(block.top, repeats ? 1 : block.rows, first, keys, dtype, block.rooms[0]);
      bias.stride *= repeats ? 0 : static_cast<int64_t>(SizeOf(dtype));
    }
    for (int64_t i = 0; i < block.rows; ++i, bias.data += bias.stride) {
      const int64_t reach = attend_.causal ? block.top + i + 1 - first : keys;
      weigh_({.scores = block.scores + i * kKeys,
              .keys = keys,
              .visible = std::clamp<int64_t>(reach, 0, keys),
              .scale = attend_.scale,
              .bias = dtype == kDType ? bias.data : nullptr,
              .mask = dtype == kDType ? nullptr : reinterpret_cast<const bool*>(bias.data),
              .state = block.states + i,
              .sums = block.sums + i * width_,
              .width = width_});
    }
  }

  void AddValues(const Block& block, int64_t first, int64_t keys) const {
    const Matrix value(block.launch, operands_[2], block.matrix);
    const Panel weights{reinterpret_cast<const std::byte*>(block.scores), kKeys, false};
    for (int64_t done = 0; done < width_ && !block.launch.stop.stop_requested(); done += kColumns) {
      const int64_t width = std::min(kColumns, width_ - done);
      multiply_(block.rows, keys, width, weights,
                value.Part(first, keys, done, width, kDType, block.rooms[1]), block.sums + done,
                width_, /*adds=*/first > 0);
    }
  }

  const Attend& attend_;
  const std::vector<MapInput>& operands_;
  int64_t queries_;
  int64_t depth_;
  int64_t keys_;
  int64_t width_;
  int64_t batch_;
  // Of a block.
  int64_t height_;
  PanelProduct multiply_;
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
