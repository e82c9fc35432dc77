#pragma once
// Quantized tensors with a scale for each block along an axis.

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

struct Blocks {
  int axis;
  int64_t size;
};

/// One entry for each block, repeated for each element of `x` in it. `name` says what the entries are.
Expr repeat_blocks(Builder& b, const Expr& entries, const Expr& x, const Blocks& blocks, std::string_view name);

/// Integers of up to 8 bits, as u8 or i8.
Expr as_bytes(Builder& b, const Expr& integers);

/// `(q - zero) * scale` for integers of up to 8 bits, in the form that keeps weights narrow. `scale` is f32, and `zero`
/// has its shape or rank 0.
Expr dequantize_blocks(Builder& b, const Expr& q, const Expr& scale, const Expr& zero, const Blocks& blocks);

}  // namespace kiln::onnx_frontend
