#pragma once
// How long a float32 sum may be before it needs more than a plain accumulator.

#include "schedule/pipeline.h"

namespace kiln::topi {

/// Longer sums of products, and of other terms, are taken in blocks: see topi/long_sums.h.
inline constexpr int64_t kMostPlainProducts = 4096, kMostPlainTerms = 1024;

inline Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return {{dtype, x.shape()}, [=](const Indices& at) { return Halide::cast(halide_type(dtype), x(at)); }};
}

/// `x`, in a type that stays accurate when up to `terms` values are added to an element one by one. It is for sums
/// that are kept in a tensor as they grow, and so have no blocks.
inline Tensor accumulator_for(const Tensor& x, const Dim& terms) {
  return x.dtype() == DType::kF32 && terms.upper_bound() > kMostPlainTerms ? converted(x, DType::kF64) : x;
}

}  // namespace kiln::topi
