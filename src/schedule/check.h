#pragma once

#include <cstdint>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// What the stages of one kernel may keep on a thread's stack.
inline constexpr int64_t kMostStackBytes = 64 << 10;

/// Throws an Error at the first step that could change the result, reach outside a buffer or make too much code.
/// Kernels have no assertions, so nothing else would notice. Tails of "auto" are settled.
void check_steps(Pipeline& pipeline, std::vector<Step>& steps);

}  // namespace kiln
