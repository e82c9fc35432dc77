#pragma once

#include <cmath>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

/// Casts floats to `dtype`; to an integer type by rounding halves to even and clamping to its range.
inline Expr round_and_saturate(Builder& b, const Expr& x, DType dtype) {
  if (!is_integer(dtype)) return op::cast(b, x, dtype);
  const double limit = std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  const double lowest = is_signed_integer(dtype) ? -limit : 0;
  return Elementwise(b, x).apply("round").clamp(lowest, std::floor(std::nextafter(limit, 0.0))).cast(dtype);
}

}  // namespace kiln::onnx_frontend
