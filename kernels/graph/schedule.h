// Puts kernels in running order, and decides which write over what they read.
#pragma once

#include <optional>
#include <vector>

#include "kernels/graph/fuse.h"

namespace tensord {

// A replaced tensor of up to this size is copied, which costs less than keeping others from it.
inline constexpr size_t kNotWorthACommit = 4096;

struct Schedule {
  std::vector<Fused> kernels;
  // The first kernel that writes over a replaced input. From there on none can fail, and all of
  // them together are so little work that the run need not be stoppable.
  std::optional<size_t> commit;
};

// Keeps the kernels' order, except that one which could write over a tensor lets that tensor's
// other readers go first, and those that write over a replaced input come as late as they can. Sets
// each kernel's donor.
Schedule MakeSchedule(const Terms& terms, std::vector<Fused> kernels);

// Whether a kernel that writes into its base may read an element of it after that has changed. In
// place, it must then compute all its values before it writes any.
bool MayReadWhatItWrites(const Fused& fused);

}  // namespace tensord
