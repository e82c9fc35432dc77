#pragma once

#include <optional>

#include "ir/ops/attention.h"
#include "ir/rewrite.h"

namespace kiln {

/// The attention that ends in `product`, if nothing else reads its scores. Sets the rewriter's span to all its nodes.
std::optional<AttentionCall> match_attention(const Binding& product, Rewriter& rewriter);

}  // namespace kiln
