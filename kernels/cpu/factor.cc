#include "kernels/cpu/launch.h"

namespace tensord::cpu {

Prepared Prepare(const Factor& /*factor*/, const Kernel& /*kernel*/,
                 const Processor& /*processor*/) {
  return {};
}

}  // namespace tensord::cpu
