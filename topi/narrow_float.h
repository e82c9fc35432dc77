#pragma once
// Floats of under 32 bits, converted by integer operations so that every target gives the same bits.

#include "ir/ops/elementwise.h"
#include "schedule/pipeline.h"

namespace kiln::topi {

/// The float32 that `bits` stands for.
Value decode_float(const Value& bits, DType dtype);
/// The bits of the value of type `attrs.to` that a float32 or float64 rounds to.
Value encode_float(const Value& x, const CastAttrs& attrs);

}  // namespace kiln::topi
