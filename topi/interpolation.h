#pragma once
// What the operators that read between elements share.

#include "ir/ops/resize.h"
#include "topi/math.h"

namespace kiln::topi {

/// How many elements on each side of a position a linear or cubic filter reads.
inline int filter_reach(Interpolation method) { return method == Interpolation::kCubic ? 2 : 1; }

/// The weight of an element that lies `offset` from the position: a tent, or Keys's cubic with the parameter `a`.
inline Value filter_weight(Interpolation method, const Value& offset, double a) {
  const Value d = Halide::abs(offset);
  const Value zero = constant_like(d, 0);
  if (method == Interpolation::kLinear) return Halide::max(1 - d, zero);
  const Value near = (constant_like(d, a + 2) * d - constant_like(d, a + 3)) * d * d + 1;
  const Value far = constant_like(d, a) * (d - 1) * (d - 2) * (d - 2);
  return Halide::select(d < 1, near, d < 2, far, zero);
}

/// A whole float as an index. Those that no tensor reaches, and NaN, become indices that are out of range.
inline Value to_index(const Value& whole) {
  const Value limit = constant_like(whole, 2.1e9);
  return Halide::cast<int32_t>(Halide::select(Halide::abs(whole) < limit, whole, whole > 0, limit, -limit));
}

/// An element that has no weight adds nothing, even if it is infinite or NaN.
inline Value weighted(const Value& weight, const Value& element) {
  return Halide::select(weight == 0, constant_like(element, 0), weight * element);
}

}  // namespace kiln::topi
