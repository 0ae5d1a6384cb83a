#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> RandomOps() { return {}; }

}  // namespace tensord
