#pragma once

#include "api/dsl/flatten.h"
#include "schedule/pipeline.h"

namespace kiln::dsl {

/// Fills an empty pipeline with the stages of a user's computes, for dense inputs and outputs.
void define_stages(Pipeline& pipeline, const FlatCompute& flat);

}  // namespace kiln::dsl
