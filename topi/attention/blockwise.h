#pragma once

#include "ir/ops/attention.h"
#include "target/target.h"

namespace kiln::topi {

/// Whether the variant "blockwise" takes the call, and should be at least as fast as matrix products and a softmax.
bool suits_blockwise(const AttentionCall& call, const Target& target);

}  // namespace kiln::topi
