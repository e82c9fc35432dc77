#pragma once

#include "topi/compute.h"

namespace kiln::topi {

/// The nearest index that can be read on an axis of `x`. If `x` is empty, on whichever axis, that is 0.
inline Value clamp_to_axis(const Compute& c, const Value& index, const Tensor& x, int axis) {
  const Dim last = select(equal(volume(x.shape()), 0), 0, x.dim(axis) - 1);
  return Halide::max(Halide::min(index, c.index(last)), 0);
}

}  // namespace kiln::topi
