// Groups terms into kernels.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/core/kernel.h"
#include "kernels/graph/terms.h"

namespace tensord {

struct Fused {
  Kernel kernel;
  // The term behind each of the kernel's inputs, and each of its outputs.
  std::vector<TermId> reads;
  std::vector<TermId> writes;
  // What its first result starts as.
  std::optional<TermId> base;
  // Null unless it has a status.
  Diagnosis diagnosis;
  // The graph's nodes that it serves, in order. The last is to blame if it fails.
  std::vector<int> nodes;
  // Whether it makes a small constant from constants, and so needs to run only once.
  bool foldable = false;
  // A term that nothing needs afterwards, whose memory its first result takes. See MakeSchedule.
  std::optional<TermId> donor;

  // What it reads and its base, each once.
  std::vector<TermId> Needs() const;
};

// What the outputs need, and all that can fail, in running order. A map joins the kernel that uses
// it if no other does, and that one reads it whole. So nothing is computed twice, but for a cast to
// a wider type, which costs less than reading its result would, and for what a masked reduction
// needs.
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
