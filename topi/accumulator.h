#pragma once
// For sums that are kept in a tensor as they grow, and so cannot be taken in blocks as codegen/long_sums.h does.

#include "schedule/pipeline.h"

namespace kiln::topi {

inline Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return {{dtype, x.shape()}, [=](const Indices& at) { return Halide::cast(halide_type(dtype), x(at)); }};
}

/// `x`, in a type that stays accurate when up to `terms` values are added to an element one by one.
inline Tensor accumulator_for(const Tensor& x, const Dim& terms) {
  constexpr int64_t kMostSingleTerms = 1024;
  return x.dtype() == DType::kF32 && terms.upper_bound() > kMostSingleTerms ? converted(x, DType::kF64) : x;
}

}  // namespace kiln::topi
