#pragma once

#include "ir/builder.h"

namespace kiln::compose {

/// As numpy's einsum, with an equation such as "...ij,...jk->...ik".
Expr einsum(Builder& b, std::string equation, const std::vector<Expr>& inputs);

}  // namespace kiln::compose
