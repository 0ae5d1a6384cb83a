// The inner loops of convolution and attention, built once per instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/core/dtype.h"

namespace tensord::cpu {

struct WeightedRow {
  const void* elements;
  // An index.
  int64_t weight;
};

// Sets `width` sums to those of the weighted rows, taken in turn, or adds that to them.
using WeightedSum = void (*)(void* sums, const void* weights, std::span<const WeightedRow> rows,
                             int64_t width, bool adds);

// One query's scores for a block of keys, and where its softmax stands.
struct ScoreRow {
  static constexpr int64_t kMostKeys = 256;

  // The products of the query and the keys, with room for kMostKeys. They become the weights.
  void* scores;
  int64_t keys;
  // The keys after so many are hidden.
  int64_t visible;
  double scale;
  // At most one of these is given.
  const void* bias;
  const bool* mask;
  // Of the keys so far: the largest score, and the total of the weights, which are relative to it.
  // The score starts finite, so that a hidden key's weight is 0.
  void* state;
  // The weighted sums of the values so far, which are scaled down if the largest score grows.
  void* sums;
  int64_t width;
};

struct NetworkLoops {
  // For the floats that are not half types, real or complex, and integers of 32 or 64 bits.
  std::array<WeightedSum, kDTypeCount> weighted_sum;
  // For float32 and float64.
  std::array<void (*)(const ScoreRow& row), kDTypeCount> weigh;
};

// For a VectorKernels::index.
NetworkLoops NetworkLoopsAt(size_t index);

}  // namespace tensord::cpu
