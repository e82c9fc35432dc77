#pragma once
// The two halves of a p-norm, between which the terms are summed.

#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {

/// |x| ^ p.
inline Expr norm_terms(Builder& b, const Expr& x, double p) {
  if (!(p > 0)) throw error("p is {}, but a norm needs a positive one", p).help("use 1 or 2");
  if (p == 2) return op::mul(b, x, x);
  const Expr magnitude = op::elementwise(b, "abs", {x});
  return p == 1 ? magnitude : op::elementwise(b, "pow", {magnitude, Expr::scalar(x.dtype(), p)});
}

/// sum ^ (1 / p).
inline Expr norm_root(Builder& b, const Expr& sum, double p) {
  if (p == 2) return op::elementwise(b, "sqrt", {sum});
  return p == 1 ? sum : op::elementwise(b, "pow", {sum, Expr::scalar(sum.dtype(), 1 / p)});
}

}  // namespace kiln::onnx_frontend
