// Gives each value a slot, and each kernel to the device to prepare.
#pragma once

#include <absl/status/statusor.h>

#include "kernels/graph/plan.h"
#include "kernels/graph/schedule.h"

namespace tensord {

// A result takes its donor's slot. An update with no donor gets a step that copies its base first.
absl::StatusOr<Plan> AssignSlots(const Terms& terms, Schedule schedule, Device& device,
                                 const PlanOptions& options);

}  // namespace tensord
