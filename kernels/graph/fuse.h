// Groups terms into kernels.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/graph/simplify.h"

namespace tensord {

// A kernel, or else a check of the one element that it reads.
struct Fused {
  Kernel kernel;
  std::optional<Requirement> check;
  // The term behind each of the kernel's buffers.
  std::vector<int> reads;
  int writes = 0;
  // Whether the result starts as a copy of the last of `reads`.
  bool has_base = false;
  // The graph's nodes that it serves, in order.
  std::vector<int> nodes;
  // Whether it makes a small constant from constants, and so needs to run only once.
  bool foldable = false;
};

// What the outputs and the checks need, in running order. A map joins the kernel that uses it if no
// other does, and that one reads it whole. So nothing is computed twice, but for a cast to a wider
// type, which costs less than reading its result would, and for what a masked reduction needs.
std::vector<Fused> Fuse(const Terms& terms);

// Makes one kernel of those that take turns over the same rows, as the steps of a softmax do.
std::vector<Fused> FuseRows(const Terms& terms, std::vector<Fused> kernels);

// The index of `item`, which is added unless it is there.
template <class T>
int IndexIn(std::vector<T>& items, T item) {
  const auto index = std::find(items.begin(), items.end(), item) - items.begin();
  if (index == std::ssize(items)) items.push_back(std::move(item));
  return static_cast<int>(index);
}

}  // namespace tensord
