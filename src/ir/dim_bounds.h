#pragma once

#include <vector>

#include "ir/dim_node.h"
#include "ir/polynomial.h"

namespace kiln {

/// Sees that terms are related: `h - 2 * floor_div(h, 2)` is in [0, 1], and `h - min(h, w)` is never negative.
Interval bounds_of(const Polynomial& sum);

/// The bounds of a new node. Makes no nodes itself.
Interval derive_bounds(Dim::Kind kind, const std::vector<Dim>& operands);

}  // namespace kiln
