#pragma once
// A kernel as text for people. Pipeline::text is the exact form.

#include <string>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// The buffers, and each stage's axes and formula.
std::string compute_text(Pipeline& pipeline);

/// The loops that `steps` give, indented, with their extents.
std::string loop_nest_text(Pipeline& pipeline, std::vector<Step> steps);

}  // namespace kiln
