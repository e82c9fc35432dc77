#pragma once
// `vectorize_reduction` where Halide cannot see that the order is free: integer sums and products, which wrap, and
// float minima and maxima, which pass NaN on. The update becomes a call that only stands for it, the loop is vectorized
// as any other, and the lowered store is then rewritten:
//
//   total[i] = kiln_lanes_max(total[i], x[8 * k + 0..7], ...)   =>   total[i] = max(total[i], max of the 8 lanes)

#include "schedule/pipeline.h"

namespace kiln {

/// Whether the steps of a stage's reduction may be taken in any order.
bool takes_any_order(const StageDefinition& stage);
/// Whether its `vectorize_reduction` needs the two functions below.
bool needs_lane_marks(const StageDefinition& stage);

/// Changes Halide's definition of the update, and not the stage's.
void mark_lanes(const StageDefinition& stage);
Halide::Internal::Stmt combine_marked_lanes(const Halide::Internal::Stmt& lowered);

}  // namespace kiln
