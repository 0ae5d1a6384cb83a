#include "kernels/ops/families.h"

namespace tensord {

std::vector<Op> FourierOps() { return {}; }

}  // namespace tensord
