#pragma once
// The passes that give a CPU's dot products the kinds of bytes that they take.

#include "ir/expr.h"
#include "target/target.h"

namespace kiln {

// Each is described at the head of its file.
Function choose_signedness(const Function& function, const Target& target);
Function offset_weights(const Function& function, const Target& target);

}  // namespace kiln
