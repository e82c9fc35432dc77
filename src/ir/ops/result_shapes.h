#pragma once
// The parts of type relations that do not depend on element types, for operators that differ only in those.

#include "ir/op.h"

namespace kiln {

Shape elementwise_shape(Relation& rel, int arity);
/// Of operands 0 and 1.
Shape matmul_shape(Relation& rel);
Shape conv_shape(Relation& rel);

}  // namespace kiln
