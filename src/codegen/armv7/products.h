#pragma once

#include "ir/module.h"
#include "schedule/pipeline.h"

namespace kiln {

/// Whether a kernel is a sum of products in which a denormal may count as 0: a convolution, a matrix product or
/// attention, unless all its weights are tiny, or a user's operator of that form. A sum of squares is not.
bool sums_products(const Function& body, const Pipeline& pipeline);

}  // namespace kiln
