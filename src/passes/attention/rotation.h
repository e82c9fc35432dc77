#pragma once

#include <optional>

#include "ir/rewrite.h"

namespace kiln {

/// If `sum` ends a rotary embedding as Hugging Face's models spell it, the same numbers from views alone.
std::optional<Expr> rotate_without_copies(const Binding& sum, Rewriter& rewriter);

}  // namespace kiln
