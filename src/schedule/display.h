#pragma once
// A kernel's loops as text for people.

#include <string>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// The loops that `steps` give, indented, with their extents.
std::string loop_nest_text(Pipeline& pipeline, std::vector<Step> steps);

}  // namespace kiln
