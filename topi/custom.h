#pragma once

#include <vector>

#include "topi/compute.h"

namespace kiln::topi {

/// Defines a whole kernel from a `custom_scheduled` call, with the user's names for stages and axes, to which its
/// schedule refers. `strides` are those of each result.
void define_custom_kernel(const Compute& call, const std::vector<Shape>& strides);

}  // namespace kiln::topi
