// Groups map terms into kernels.
#pragma once

#include <vector>

#include "kernels/core/map_program.h"
#include "kernels/graph/simplify.h"

namespace tensord {

struct Kernel {
  MapProgram program;
  // The term behind each of the program's inputs.
  std::vector<int> reads;
  int writes = 0;
  // The graph's nodes that it serves, in order.
  std::vector<int> nodes;
  // Whether it makes a small constant from constants, and so needs to run only once.
  bool foldable = false;
};

// The kernels that the outputs need, in running order. A term joins the kernel that uses it if no
// other does, and that one reads it whole. So no element is ever computed twice.
std::vector<Kernel> Fuse(const Terms& terms);

}  // namespace tensord
