#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> AttentionOps() { return {}; }

}  // namespace tensord
