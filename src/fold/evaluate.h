#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace kiln {

/// Runs a call's reference compute on its constant operands: an Evaluator. Small tensors are interpreted and large ones
/// compiled. Declines calls that have no compute, an effect, or anything symbolic.
std::optional<std::vector<Expr>> evaluate_constants(const Binding& call);

}  // namespace kiln
