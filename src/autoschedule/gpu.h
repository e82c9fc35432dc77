#pragma once
// Schedules any compute for a GPU. The rules and the nests are a CPU's. Each nest is then one launch, with a thread for
// each of its elements, which keeps the nest's reductions in registers.

#include "autoschedule/placement.h"

namespace kiln::autoschedule {

Trace gpu_trace(Pipeline& pipeline, const Chooser& choose = {});

}  // namespace kiln::autoschedule
