// Gives each value a slot, and each kernel to the device to prepare.
#pragma once

#include <absl/status/statusor.h>

#include "kernels/graph/plan.h"
#include "kernels/graph/schedule.h"

namespace tensord {

// Allocating takes as long as a kernel on this many bytes, so such a buffer passes to the next
// value of its size.
inline constexpr size_t kReusedBytes = 16 << 10;

// A result takes its donor's slot. An update with no donor gets a step that copies its base first.
absl::StatusOr<Plan> AssignSlots(const Terms& terms, Schedule schedule, Device& device,
                                 const PlanOptions& options);

}  // namespace tensord
