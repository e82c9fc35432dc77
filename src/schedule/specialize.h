#pragma once
// `specialize i multiple_of 16` gives a stage a second copy of its loops, for the sizes that pass the test:
//
//   if n % 16 == 0: for i_outer < n / 16:        vectorized i_inner < 16: ...
//   else:           for i_outer < (n + 15) / 16: vectorized i_inner < 16: if i < n: ...

#include <string>
#include <vector>

#include "schedule/loop_nest.h"

namespace kiln {

/// `extents` are those of the stage's axes where it is computed.
void check_specialization(const StageDefinition& stage, const std::vector<Extent>& extents, const Step& step);

/// The test in words, such as "n is a multiple of 16".
std::string specialization_text(const StageDefinition& stage, const Step& step);

/// Halide copies the loops as they are, so every other step must have been applied.
void specialize(Pipeline& pipeline, const Step& step, const std::vector<Step>& steps);

}  // namespace kiln
