#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> AccumulationOps() { return {}; }

}  // namespace tensord
