#pragma once
// Exporters stack the matrices of attention in any number of axes, and restack them between steps. The operator has two
// such axes, the batch and the heads.

#include <optional>

#include "ir/rewrite.h"

namespace kiln {

/// The axes before the last two.
Shape stack_of(const Expr& x);
/// The value of a finite float32 constant with one element.
std::optional<double> scalar_of(const Expr& x);
/// The operand that `call` multiplies or divides by such a constant, and the factor.
std::optional<std::pair<Expr, double>> as_scaling(const Binding& call);
/// Whether `call` is a reshape that keeps each matrix.
bool restacks(const Binding& call);
/// Whether `call` is an expand that leaves the stack alone, but for a batch before `heads` that may be 1 at run time.
bool keeps_heads(const Binding& call, const Dim& heads);

/// `factor` times `value`, broadcast to the leading axes `stack`.
struct Matrices {
  Expr value;
  Shape stack;
  double factor = 1;
};

/// What a factor of a product with the leading axes `stack` was made from: before it was restacked, repeated for a
/// group of heads and, if `may_scale`, scaled. If `transposes`, each matrix of the value is the transpose of one of
/// `x`.
Matrices origin_of(Rewriter& rewriter, const Expr& x, const Shape& stack, const Dim& heads, bool may_scale,
                   bool transposes);

/// If `x` is a view of 16-bit floats that were cast to float32, the same view of those. Otherwise `x`.
Expr before_widening(Builder& b, const Expr& x);

/// [batch or 1, heads or 1, rows, columns]. If `shares_heads`, neighbouring heads that are the same become one.
Expr by_heads(Builder& b, const Matrices& matrices, const Dim& heads, bool shares_heads = false);

}  // namespace kiln
