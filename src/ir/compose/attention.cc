#include "ir/compose/attention.h"

#include <limits>

#include "ir/compose/elementwise.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::compose {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `x` . `y`, where each matrix of `y` serves a group of neighbouring heads of `x`.
Expr multiply_groups(Builder& b, const Expr& x, const Expr& y) {
  if (x.dim(1) == y.dim(1)) return op::matmul(b, x, y);
  const Dim rows = floor_div(x.dim(1), y.dim(1)) * x.dim(2);
  const Expr product = op::matmul(b, op::reshape(b, x, {x.dim(0), y.dim(1), rows, x.dim(3)}), y);
  return op::reshape(b, product, {x.dim(0), x.dim(1), x.dim(2), y.dim(3)});
}

/// A bound on the keys, with the axes of the scores.
Expr beside_scores(Builder& b, const Expr& bound) {
  const Shape shape = {bound.rank() < 2 ? 1 : bound.dim(0), 1, bound.rank() < 1 ? 1 : bound.dim(-1), 1};
  return op::reshape(b, op::cast(b, bound, DType::kI64), shape);
}

Elementwise masked(Builder& b, const Attention& attention, Elementwise scores) {
  if (const Expr& mask = attention.mask)
    scores = mask.dtype() == DType::kBool ? scores.when({b, mask}, kHidden) : scores + mask;
  const Elementwise key(b, op::iota(b, scores->dim(3)));
  if (attention.first_key) scores = scores.number(kHidden).when(key < beside_scores(b, attention.first_key), scores);
  if (attention.end_key) scores = scores.when(key < beside_scores(b, attention.end_key), kHidden);
  return scores;
}

Expr probabilities(Builder& b, const Attention& attention, Expr scores) {
  const Dim keys = scores.dim(3);
  if (attention.sink) {
    const Expr sink = op::reshape(b, attention.sink, {scores.dim(1), 1, 1});
    scores = op::concat(b, {scores, op::expand(b, sink, {scores.dim(0), scores.dim(1), scores.dim(2), 1})}, 3);
  }
  SoftmaxAttrs attrs;
  attrs.axis = 3;
  Elementwise result(b, op::slice_axis(b, b.call("softmax", {scores}, attrs), 3, 0, keys));
  if (!attention.zeroes_empty_rows) return result;
  const Elementwise peak(b, op::reduce(b, scores, Reducer::kMax, {3}));
  return result.number(0).when(peak.apply("equal", kHidden), result);
}

}  // namespace

Expr attention_scores(Builder& b, const Attention& attention, Scores step) {
  Elementwise scores(b, multiply_groups(b, attention.query, op::transpose(b, attention.key, {0, 1, 3, 2})));
  if (attention.scale != 1) scores = scores * attention.scale;
  if (step == Scores::kScaled) return scores;
  if (attention.softcap != 0) scores = (scores / attention.softcap).apply("tanh") * attention.softcap;
  if (step == Scores::kCapped) return scores;
  scores = masked(b, attention, scores);
  return step == Scores::kMasked ? Expr(scores) : probabilities(b, attention, scores);
}

Expr attend(Builder& b, const Attention& attention) {
  return multiply_groups(b, attention_scores(b, attention, Scores::kProbabilities), attention.value);
}

Expr split_heads(Builder& b, const Expr& x, int64_t heads) {
  expect_rank(x.type(), 3, "an input with its heads side by side");
  if (heads < 1) throw error("there must be at least 1 head, not {}", heads).help("give the number of heads");
  b.require(equal(floor_mod(x.dim(2), heads), 0), "a hidden size of {} does not divide into {} heads",
            {x.dim(2), heads}, "give a number of heads that divides it");
  return op::transpose(b, op::reshape(b, x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), {0, 2, 1, 3});
}

Expr join_heads(Builder& b, const Expr& x) {
  return op::reshape(b, op::transpose(b, x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace kiln::compose
