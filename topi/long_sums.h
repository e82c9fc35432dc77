#pragma once
// Keeps a float32 sum accurate at any length. Added one by one, a million equal terms are off by 1%, since each is
// rounded to the last place of all that came before. So a long sum is taken in blocks:
//
//   for k in K:               part = total = 0
//     sum[i] += term    =>    for each block of K:
//                               for k in block: part += term
//                               move part into total, leaving in part what total's rounding lost
//                             sum[i] += total + part
//
// It works on lowered loops, so that every template, stored trace and user's compute gets it without a stage or a step.

#include "schedule/pipeline.h"

namespace kiln {

/// Whether the pipeline has a sum that may be long enough to need it.
bool has_long_sums(const Pipeline& pipeline);

Halide::Internal::Stmt block_long_sums(const Halide::Internal::Stmt& lowered, const Pipeline& pipeline);

}  // namespace kiln
