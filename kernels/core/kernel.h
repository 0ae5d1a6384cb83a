// A kernel: primitives with the programs that feed them, as a device is given them to prepare.
#pragma once

#include <optional>
#include <vector>

#include "kernels/core/primitives.h"

namespace tensord {

struct Stage {
  Primitive primitive;
  // Empty unless the primitive reads one.
  MapProgram program;
  std::vector<MapInput> operands;
  // Of a stage before the last that has a value for each row: the output that it also writes.
  std::optional<int> output;

  // Null unless it is a masked reduction whose program does the masking.
  const MapInput* mask() const;
  bool operator==(const Stage&) const = default;
};

// One pass over memory. The last stage's results are the first outputs.
//
// Only a kernel that works row by row, such as a softmax, has several stages. They are maps and
// reductions, and the reductions share a span whose chunks are its rows. A stage gives a value for
// each element or one for each row. A later one reads those in order, or a row's value for each
// element of that row, so they need never leave the cache.
struct Kernel {
  std::vector<Stage> stages;
  // The inputs that a GPU's kernel finds in the host's memory. Each is a single element.
  std::vector<int> inputs_on_host;
  // Whether the first output's memory holds one of the inputs, or the base.
  bool in_place = false;

  // Makes `input` row-major.
  static Kernel Copying(DType dtype, const Layout& input);

  // Null unless a stage reduces.
  const Reduce* reduction() const;
  // Of its reduction, or else of its only stage.
  const Traits& traits() const;

  // About how many operations on one element it takes.
  double Work() const;
  // About how much memory it holds.
  size_t Footprint() const;
  bool operator==(const Kernel&) const = default;
};

}  // namespace tensord
