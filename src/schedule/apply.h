#pragma once

#include <vector>

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// Gives the steps to Halide, and computes each stage that they do not place once, whole. A step that Halide refuses is
/// an Error. `tensorize`, `prefetch`, `bind` and a device's `store_in` take effect only when the kernel is lowered.
void apply_steps(Pipeline& pipeline, const std::vector<Step>& steps);

/// The last step about a loop that Halide's message names, or else the first step.
const Step& step_to_blame(const std::vector<Step>& steps, std::string_view message);

}  // namespace kiln
