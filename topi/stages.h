#pragma once
// What a schedule for any pipeline needs to know of its stages.

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln::topi {

Names names_of(const Axes& axes);

/// The one reduction that `reader` alone reads, each element at its own position; or null.
const StageDefinition* private_reduction(const Pipeline& pipeline, const StageDefinition& reader);

/// The axis along which the stage's buffer is contiguous, or -1 if it has a single element.
int contiguous_axis(const Pipeline& pipeline, const StageDefinition& stage);

}  // namespace kiln::topi
