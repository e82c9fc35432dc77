#pragma once

#include "schedule/schedule.h"

namespace kiln::topi {

/// Schedules any pipeline for a GPU: each element of a stage gets a thread, with neighbours in memory side by side, and
/// a reduction that only an output reads is accumulated in a register. `read_axis` is as for schedule_generic.
void schedule_generic_gpu(Pipeline& pipeline, Schedule& schedule, int read_axis);

}  // namespace kiln::topi
