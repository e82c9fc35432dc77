#pragma once

#include <vector>

#include "ir/expr.h"
#include "schedule/pipeline.h"

namespace kiln {

/// Compiles a pipeline of static shape for this machine, and gives its outputs. `inputs` are the constants behind its
/// dense inputs.
std::vector<Bytes> compile_and_run(const Pipeline& pipeline, const std::vector<Expr>& inputs);

}  // namespace kiln
