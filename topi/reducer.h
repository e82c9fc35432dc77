#pragma once

#include "ir/ops/reduce.h"
#include "topi/arithmetic.h"

namespace kiln::topi {

/// The result for no elements. Halide's limits of a float type are the infinities.
inline Value identity(Reducer reducer, Halide::Type type) {
  if (reducer == Reducer::kMax) return type.min();
  if (reducer == Reducer::kMin) return type.max();
  return Halide::Internal::make_const(type, reducer == Reducer::kProduct ? 1 : 0);
}

inline Value combine(Reducer reducer, const Value& a, const Value& b) {
  if (reducer == Reducer::kMax) return greater_of(a, b);
  if (reducer == Reducer::kMin) return lesser_of(a, b);
  return reducer == Reducer::kProduct ? multiply(a, b) : add(a, b);
}

}  // namespace kiln::topi
