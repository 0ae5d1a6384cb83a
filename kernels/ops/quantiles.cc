#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> QuantileOps() { return {}; }

}  // namespace tensord
