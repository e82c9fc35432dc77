#pragma once

#include "ir/dim.h"
#include "kiln/dsl.h"

namespace kiln {

/// As dsl::tune. With `estimate`, an operator with open sizes is timed at the sizes that it gives.
dsl::Tuned tune_operator(const std::function<dsl::Schedule(dsl::Knobs&)>& make, const dsl::TuneOptions& options,
                         const std::function<double(const Dim&)>& estimate = {});

}  // namespace kiln
