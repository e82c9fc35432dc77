#pragma once

#include <cmath>

#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {

/// Casts floats to `dtype`; to an integer type by rounding halves to even and clamping to its range.
inline Expr round_and_saturate(Builder& b, const Expr& x, DType dtype) {
  if (!is_integer(dtype)) return op::cast(b, x, dtype);
  const double limit = std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  const Expr lowest = Expr::scalar(x.dtype(), is_signed_integer(dtype) ? -limit : 0);
  const Expr highest = Expr::scalar(x.dtype(), std::floor(std::nextafter(limit, 0.0)));
  const Expr rounded = op::elementwise(b, "round", {x});
  return op::cast(b, op::elementwise(b, "min", {op::elementwise(b, "max", {rounded, lowest}), highest}), dtype);
}

}  // namespace kiln::onnx_frontend
