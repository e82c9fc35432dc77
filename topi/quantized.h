#pragma once

#include "topi/compute.h"

namespace kiln::topi {

/// The same bytes as the compute of `quantize` gives, by clamping the values and then keeping each one's low byte.
/// AVX-512 does that in one instruction, where saturating takes five. AVX2 is faster when it saturates.
Tensor quantize_by_truncating(const Compute& c);

}  // namespace kiln::topi
