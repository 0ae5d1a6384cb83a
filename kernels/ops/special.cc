#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> SpecialOps() { return {}; }

}  // namespace tensord
