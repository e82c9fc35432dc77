#pragma once

#include <vector>

#include "ir/expr.h"

namespace kiln {

/// A `kernel` call with `calls` as its body and the results of the last as its own. Constants stay in the body.
Binding make_kernel(std::vector<Binding> calls);

/// Whether a call needs no kernel, because a placement can say what it does.
bool is_placed_not_computed(const Binding& call);

}  // namespace kiln
