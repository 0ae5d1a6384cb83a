#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> SolvingOps() { return {}; }

}  // namespace tensord
