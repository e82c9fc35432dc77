#pragma once

#include <Halide.h>

namespace kiln {

/// Rounds by adding and subtracting a large number. For armv7, which has no instruction, Halide would go through an
/// integer, and so lose NaN, infinity and large values.
Halide::Internal::Stmt lower_rounding(const Halide::Internal::Stmt& lowered);

}  // namespace kiln
