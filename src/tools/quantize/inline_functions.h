#pragma once

#include "tools/quantize/nodes.h"

namespace kiln::quantize {

/// Replaces each call of a function of the model by its body, so that the layers in it can each have their own scales.
void inline_functions(pb::ModelProto& model);

}  // namespace kiln::quantize
