#pragma once
// How a template shares its loops among threads.

#include "schedule/schedule.h"

namespace kiln::topi {

/// Shares the outermost of `loops` (axes of `stage` or parts of them, outermost first) among the threads, if the
/// stage's `work` in cycles repays waking them. Gives the innermost loop's name afterwards.
std::string parallelize(Stage& stage, const Axes& loops, const Dim& work);

/// Makes the knob "parallel" where it is in doubt whether `work` repays threads. Gives what to tell parallelize.
Dim work_knob(Schedule& schedule, const Dim& work);

}  // namespace kiln::topi
