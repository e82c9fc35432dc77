#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/quantize/weights/matrix.h"

namespace kiln::quantize {

/// The weights of a row that share a scale.
inline constexpr int64_t kBlockSize = 32;

inline int64_t count_blocks(int64_t depth) { return (depth + kBlockSize - 1) / kBlockSize; }

/// A weight is (code - 2^(bits - 1)) * scale.
struct Blocks {
  /// As [row, block, weight]. Of two in a byte, the first is the low one.
  std::string codes;
  /// As [row, block].
  std::vector<float> scales;
  /// The root mean square of the change over that of the weights, in percent.
  double error = 0;
};

/// The largest magnitude that rounding cannot take past the range of a float type.
float largest_weight(DType dtype);

/// Gives each block the scale with the least squared error among a few, all of which `scale_type` holds exactly. That
/// is float16 or bfloat16, and no weight may be past its largest_weight. `threads` is 0 for every CPU.
Blocks round_to_blocks(const Matrix& matrix, int bits, DType scale_type, int threads);

/// The scales as the bytes of a tensor of `dtype`, which must hold them exactly.
std::string scale_bytes(const Blocks& blocks, DType dtype);

}  // namespace kiln::quantize
