#pragma once
// Turns constants into the operands of narrow_matmul and narrow_gather. `depth_axis` is the axis of the given matrix
// that becomes a row.

#include <optional>

#include "ir/ops/narrow.h"
#include "target/target.h"

namespace kiln {

/// Whether the target's products read narrow weights. A GPU's and an accelerator's are faster with their own kernels.
inline bool reads_narrow_weights(const Target& target) { return !target.has_gpu() && target.accelerator.empty(); }
/// Whether `value` is a matrix that is large enough for its width to matter.
bool is_large_matrix(const Expr& value);

/// A matrix of f32, in the narrowest coding that is exact, or of f16 or bf16. Empty for 16 bits that are not all
/// finite.
std::optional<NarrowWeights> encode_floats(const Expr& matrix, int depth_axis);

/// The operands of a `dequantize`, in the fewest bits that hold them. They are a matrix, or have rank 3 with the depth
/// axis split into blocks, of which `depth` elements count. Empty unless each block has one scale and zero point.
std::optional<NarrowWeights> encode_integers(const std::vector<Expr>& operands, int depth_axis, int64_t depth);

}  // namespace kiln
