#pragma once

#include "schedule/schedule.h"
#include "target/target.h"

namespace kiln::topi {

/// Schedules any pipeline: each stage is vectorized along its contiguous axis and parallel over its outer ones, and a
/// reduction that only an output reads is accumulated in registers. `read_axis`, if not -1, is an axis of the first
/// output along which an input is contiguous.
void schedule_generic(Pipeline& pipeline, Schedule& schedule, const Target& target, int read_axis);

/// Shares the outermost of `loops` (axes of `stage` or parts of them, outermost first) among the threads, if the
/// stage's `work` in cycles repays waking them. Gives the innermost loop's name afterwards.
std::string parallelize(Stage& stage, const Axes& loops, const Dim& work);

/// Makes the knob "parallel" where it is in doubt whether `work` repays threads. Gives what to tell parallelize.
Dim work_knob(Schedule& schedule, const Dim& work);

}  // namespace kiln::topi
