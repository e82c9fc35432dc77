#pragma once

#include "schedule/pipeline.h"

namespace kiln::autoschedule {

/// What a size of the pipeline is taken to be, and at least 1. An open size counts as 256, unless it only ever comes
/// first in a shape. Then it counts things, of which there are many if they are small, and one if they are large: boxes
/// in [n, 4], and a batch in [n, 3, height, width].
double estimate(const Pipeline& pipeline, const Dim& size);

}  // namespace kiln::autoschedule
