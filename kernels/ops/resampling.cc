#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> ResamplingOps() { return {}; }

}  // namespace tensord
