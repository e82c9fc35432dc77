#pragma once

#include <unordered_set>

#include "ir/expr.h"

namespace kiln {

/// Gives every value one space, with a `to_gpu` or `to_host` wherever a step reads from the other, and adds those of
/// the GPU to `on_gpu`. Each call of `function` must be a kernel, a host operator, a view or a concatenation, or is
/// taken for the host's.
Function insert_transfers(const Function& function, std::unordered_set<Expr>& on_gpu);

/// An `if` or a `loop` itself reads its first operands (condition, count, carried values), on the host. Those from this
/// one on it only passes to its bodies, so they may lie in either space. Any other call reads all its operands.
size_t first_borrowed_operand(const Binding& call);

}  // namespace kiln
