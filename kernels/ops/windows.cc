#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> WindowOps() { return {}; }

}  // namespace tensord
