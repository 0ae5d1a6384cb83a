#include "kernels/cpu/launch.h"

namespace tensord::cpu {

Prepared Prepare(const Convolve& /*convolve*/, const Kernel& /*kernel*/,
                 const Processor& /*processor*/) {
  return {};
}

}  // namespace tensord::cpu
