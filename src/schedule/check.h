#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "schedule/loop_nest.h"
#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// What the stages of one kernel may keep on a thread's stack.
inline constexpr int64_t kMostStackBytes = 64 << 10;

/// By stage, and by whether the loops are those of its initial value. A map's are not.
using LoopNests = std::map<std::pair<const StageDefinition*, bool>, LoopNest>;

/// Throws an Error at the first step that could change the result, reach outside a buffer or make too much code.
/// Kernels have no assertions, so nothing else would notice. Tails of "auto" are settled.
/// Gives the loops of each stage that is stored; they point into `steps`.
LoopNests check_steps(Pipeline& pipeline, std::vector<Step>& steps);

/// The step that says where a stage is computed; null if it is computed whole.
const Step* find_placement(const std::string& stage, const std::vector<Step>& steps);

}  // namespace kiln
