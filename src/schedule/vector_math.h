#pragma once
// Replaces float32 calls of libm, which Halide would make lane by lane, by arithmetic on vectors. To a schedule they
// stay calls, which keeps expressions small and lets a GPU use its own.
//
// Each function is a series in float64, rounded once, so its relative error is under 7e-8, and a result that float32
// can hold, such as pow(10, 2), is exact.

#include <Halide.h>

namespace kiln {

bool is_vector_math(const Halide::Internal::Call& call);
Halide::Internal::Stmt lower_vector_math(const Halide::Internal::Stmt& lowered);

}  // namespace kiln
