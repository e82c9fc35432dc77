#pragma once
// Activations as formulas of elementwise operators, written so that they keep their precision and vectorize.

#include <numbers>

#include "ir/compose/elementwise.h"

namespace kiln::compose {

inline Elementwise hard_sigmoid(const Elementwise& x, double alpha, double beta) {
  return (x * alpha + beta).clamp(0, 1);
}

inline Elementwise softsign(const Elementwise& x) { return x / (x.apply("abs") + 1); }

/// log(1 + exp(x)), without the overflow of exp.
inline Elementwise softplus(const Elementwise& x) {
  const Elementwise tail = x.apply("abs").apply("neg").apply("exp").apply("log1p");
  return x.apply("relu") + tail;
}

/// exp(x) - 1 for negative x. `expm1` is a call to libm, which would keep a whole fused kernel from vectorizing.
inline Elementwise exp_minus_one(const Elementwise& x) {
  const Elementwise t = (x * 0.5).apply("tanh");
  return (t + t) / (t.number(1) - t);
}

inline Elementwise elu(const Elementwise& x, double alpha) { return (exp_minus_one(x) * alpha).when(x < 0, x); }

inline Elementwise gelu(const Elementwise& x, bool by_tanh) {
  if (!by_tanh) return x * ((x * (std::numbers::sqrt2 / 2)).apply("erf") * 0.5 + 0.5);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its precision in the left tail.
  const double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * (x * (x * x * (scale * 0.044715) + scale)).apply("sigmoid");
}

}  // namespace kiln::compose
