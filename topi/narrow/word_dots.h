#pragma once
// Sums of products of the four bytes in 32-bit words. To a schedule they are ordinary operations on words, so any loop
// order gives the same result. They become the target's instructions after Halide has lowered the loops.

#include "schedule/pipeline.h"
#include "target/target.h"

namespace kiln::topi::narrow {

/// Adds the products of four weights of `bits` bits and four int8 inputs to `so_far`, which starts as an int32 0. Weights
/// of 8 bits are signed on ARM. A sum may have up to 8 such steps, and only `word_dots_total` can read it.
Value add_word_dot(const Value& so_far, const Value& weights, const Value& inputs, int bits);
Value word_dots_total(const Value& sum, int bits);

Halide::Internal::Stmt lower_word_dots(const Halide::Internal::Stmt& lowered, const Target& target);

}  // namespace kiln::topi::narrow
