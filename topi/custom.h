#pragma once

#include <vector>

#include "topi/compute.h"

namespace kiln::topi {

/// Defines a whole kernel from a `custom_scheduled` call, with the user's names for stages and axes, to which its
/// schedule refers. `strides` are those of each result.
void define_custom_kernel(const Compute& call, const std::vector<Shape>& strides);

/// An int64 whose high half orders `x`, of at most 32 bits, and whose low half is `~position`. So the largest is that
/// of the first NaN, or else of the first `x` that is the greatest, or the least.
Value ranked(const Value& x, const Value& position, bool greatest);

}  // namespace kiln::topi
