// The rows of the op table, a file for each family.
#pragma once

#include <vector>

#include "kernels/ops/op.h"

namespace tensord {

std::vector<Op> AccumulationOps();
std::vector<Op> AttentionOps();
std::vector<Op> CreationOps();
std::vector<Op> EinsumOps();
std::vector<Op> ElementwiseOps();
std::vector<Op> FourierOps();
std::vector<Op> IndexingOps();
std::vector<Op> JoiningOps();
std::vector<Op> LinalgOps();
std::vector<Op> ManipulationOps();
std::vector<Op> ModelOps();
std::vector<Op> ProductOps();
std::vector<Op> QuantileOps();
std::vector<Op> RandomOps();
std::vector<Op> ReductionOps();
std::vector<Op> ResamplingOps();
std::vector<Op> SolvingOps();
std::vector<Op> SortingOps();
std::vector<Op> SpecialOps();
std::vector<Op> StridedOps();
std::vector<Op> WindowOps();

}  // namespace tensord
