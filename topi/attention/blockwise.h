#pragma once

#include "ir/ops/attention.h"

namespace kiln::topi {

/// Whether the variant "blockwise" takes the call. Any other would store all its scores.
bool has_blockwise_kernel(const AttentionCall& call);

}  // namespace kiln::topi
