#pragma once

#include "codegen/kernel.h"
#include "schedule/pipeline.h"

namespace kiln {

/// The name of the constant input that one made by `precompute` is worked out from.
std::string source_of(const BufferDefinition& derived);

/// `source` is that constant.
PackedWeights precomputed_weights(const BufferDefinition& derived, const Expr& source);

}  // namespace kiln
