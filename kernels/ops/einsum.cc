#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> EinsumOps() { return {}; }

}  // namespace tensord
