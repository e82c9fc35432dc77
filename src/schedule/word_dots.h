#pragma once
// Sums of products of the small integers in two 32-bit words. To a schedule they are ordinary operations on words, so
// any loop order gives the same result. They become the target's instructions after Halide has lowered the loops.

#include "schedule/pipeline.h"
#include "target/target.h"

namespace kiln {

/// What the two words hold. kU4S8 has bytes of at most 15 in the first.
enum class WordDot : uint8_t { kU8S8, kS8S8, kS16S16, kU4S8 };

/// Adds the products to `so_far`, an int32. A sum of kU4S8 starts as 0, has at most 8 steps, and can be read only
/// through `word_dots_total`.
Value add_word_dot(const Value& so_far, const Value& first, const Value& second, WordDot kind);
Value word_dots_total(const Value& sum, WordDot kind);
bool is_word_dot(const Halide::Internal::Call& call);
/// Whether the target has one instruction for four bytes: kU8S8 on x86, and kS8S8 on ARM.
bool has_byte_dots(const Target& target);

Halide::Internal::Stmt lower_word_dots(const Halide::Internal::Stmt& lowered, const Target& target);

}  // namespace kiln
