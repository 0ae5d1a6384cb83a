#include "kernels/cuda/libraries.h"

namespace tensord::cuda {

size_t FftWorkspaceBytes(const Stage& /*stage*/) { return 0; }

std::unique_ptr<Library> MakeFft() { return nullptr; }

}  // namespace tensord::cuda
