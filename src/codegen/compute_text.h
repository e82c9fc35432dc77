#pragma once

#include <string>
#include <vector>

#include "schedule/pipeline.h"

namespace kiln {

/// The buffers, and each stage's axes and formula, as a person would write them. Pipeline::text is the exact form.
/// `input_names` are in the pipeline's order, and one that would confuse is not used.
std::string compute_text(Pipeline& pipeline, const std::vector<std::string>& input_names);

}  // namespace kiln
