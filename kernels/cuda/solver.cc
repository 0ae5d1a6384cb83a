#include "kernels/cuda/libraries.h"

namespace tensord::cuda {

size_t SolverWorkspaceBytes(const Stage& /*stage*/) { return 0; }

std::unique_ptr<Library> MakeSolver() { return nullptr; }

}  // namespace tensord::cuda
