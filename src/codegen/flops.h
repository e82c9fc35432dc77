#pragma once

#include "ir/expr.h"

namespace kiln {

/// The arithmetic operations of the reference compute of a call in a kernel.
Dim flops_of(const Binding& call);

}  // namespace kiln
