#pragma once

#include <unordered_set>

#include "ir/rewrite.h"

namespace kiln {

/// The results of the concatenations that append to a 16-bit parameter in float32, and leave their function rounded.
std::unordered_set<Expr> find_widened_caches(const Function& function);
/// Gives such a result from a concatenation of 16-bit floats.
Expr append_in_16_bits(const Binding& concat, Rewriter& rewriter);

}  // namespace kiln
