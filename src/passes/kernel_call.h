#pragma once

#include <vector>

#include "ir/expr.h"

namespace kiln {

/// A `kernel` call with `calls` as its body and the results of the last as its own. Constants stay in the body.
Binding make_kernel(std::vector<Binding> calls);

/// These compute nothing: placement says where their elements lie.
bool is_view_or_concat(const Binding& call);

/// Whether a call computes elements and is not inside a kernel yet, as every such call is with fusion switched off.
bool needs_kernel(const Binding& call);

}  // namespace kiln
