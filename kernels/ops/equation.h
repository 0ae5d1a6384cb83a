// An einsum equation: what it says of its operands, and in which order they are best multiplied.
#pragma once

#include <array>
#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/shape.h"

namespace tensord {

// A label for each axis. A label is a letter or, for an axis of "...", a number below kMaxRank.
using Labels = std::string;
using LabelSet = std::bitset<128>;

LabelSet SetOf(const Labels& labels);

struct Equation {
  // Checks `text` against the operands' shapes.
  static absl::StatusOr<Equation> Parse(std::string_view text, std::span<const Shape> shapes);

  int64_t ExtentOf(char label) const { return extents[static_cast<uint8_t>(label)]; }
  Shape ShapeOf(const Labels& labels) const;

  // Pairs of operands, in the order in which to multiply them. Each product takes the next number.
  // No label is in just one of `operands`, unless the output has it.
  std::vector<std::pair<size_t, size_t>> Order(std::span<const LabelSet> operands) const;

  std::vector<Labels> inputs;
  Labels output;
  // By label, after broadcasting.
  std::array<int64_t, LabelSet().size()> extents;
};

}  // namespace tensord
