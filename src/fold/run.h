#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "ir/expr.h"
#include "schedule/pipeline.h"

namespace kiln {

/// The outputs of a pipeline of static shape, whose dense inputs are the constants `inputs`. There are none if
/// interpreting it would take more than `most_cost` nanoseconds.
std::optional<std::vector<Bytes>> run_pipeline(const Pipeline& pipeline, const std::vector<Expr>& inputs,
                                               double most_cost = INFINITY);

}  // namespace kiln
