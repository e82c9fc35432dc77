#pragma once

#include "schedule/schedule.h"
#include "target/target.h"

namespace kiln::autoschedule {

/// Schedules a kernel that has no template, for the target's GPU if it has one, and else for any number of threads.
/// Each decision is a knob.
void schedule_kernel(Pipeline& pipeline, Schedule& schedule, const Target& target);

}  // namespace kiln::autoschedule
