#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> LinalgOps() { return {}; }

}  // namespace tensord
