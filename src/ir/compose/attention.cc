#include "ir/compose/attention.h"

#include <limits>

#include "ir/compose/elementwise.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::compose {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `x` . `y`, where each matrix of `y` serves a group of neighbouring heads of `x`.
Expr multiply_groups(Builder& b, const Expr& x, Expr y) {
  y = op::cast(b, y, x.dtype());
  if (x.dim(1) == y.dim(1)) return op::matmul(b, x, y);
  const Dim rows = floor_div(x.dim(1), y.dim(1)) * x.dim(2);
  const Expr product = op::matmul(b, op::reshape(b, x, {x.dim(0), y.dim(1), rows, x.dim(3)}), y);
  return op::reshape(b, product, {product.dim(0), x.dim(1), x.dim(2), y.dim(3)});
}

/// Gives `x` the rank of `shape`, and on each axis either a static 1 or that size.
Expr broadcast_to(Builder& b, const Expr& x, Shape shape, std::string_view role) {
  if (x.shape().size() > shape.size()) {
    throw error("{} is {}, but may have at most rank {}", role, x.type(), shape.size()).help("reshape it");
  }
  const Expr ranked = op::reshape(b, x, joined(Shape(shape.size() - x.rank(), 1), x.shape()));
  for (int axis = 0; axis < ranked.rank(); ++axis) {
    const Dim& size = ranked.dim(axis);
    b.require(either(equal(size, 1), equal(size, shape[axis])),
              fmt::format("{} has size {{}} where {{}} or 1 is needed", role), {size, shape[axis]},
              "give it a size that broadcasts");
    if (size.is(1)) shape[axis] = 1;
  }
  return op::expand(b, ranked, shape);
}

AttentionCall as_call(Builder& b, const Attention& attention) {
  const Expr& query = attention.query;
  expect_rank(query.type(), 4, "the query");
  expect_rank(attention.key.type(), 4, "the key");
  AttentionCall call{.query = query, .key = attention.key, .value = attention.value, .sink = attention.sink};
  call.attrs.scale = attention.scale;
  call.attrs.softcap = attention.softcap;
  call.attrs.zeroes = attention.zeroes_empty_rows ? ZeroedRows::kEmpty : ZeroedRows::kNone;

  const auto bound = [&](const Expr& given) {
    if (!given) return Expr();
    return broadcast_to(b, op::cast(b, given, DType::kI64), {query.dim(0), query.dim(2)}, "the length of the keys");
  };
  call.first = bound(attention.first_key);
  call.end = bound(attention.end_key);
  if (Expr mask = attention.mask) {
    if (mask.dtype() == DType::kBool)
      mask = op::where(b, mask, Expr::scalar(query.dtype(), 0), Expr::scalar(query.dtype(), kHidden));
    mask = broadcast_to(b, op::cast(b, mask, query.dtype()),
                        {query.dim(0), query.dim(1), query.dim(2), attention.key.dim(2)}, "the mask");
    call.bias = op::transpose(b, mask, {0, 1, 3, 2});
  }
  return call;
}

Elementwise masked(Builder& b, const AttentionCall& call, Elementwise scores) {
  if (call.bias) {
    const Elementwise bias(b, op::transpose(b, call.bias, {0, 1, 3, 2}));
    scores = bias.when(bias.apply("less_equal", call.attrs.floor), scores + bias);
  }
  const auto by_query = [&](const Expr& bound) {
    return Elementwise(b, op::reshape(b, bound, {bound.dim(0), 1, bound.dim(1), 1}));
  };
  const auto is_before = [&](const Expr& bound) {
    return Elementwise(b, op::iota(b, scores->dim(3))) < by_query(bound);
  };
  if (call.first && call.attrs.levels) scores = scores.number(0).when(by_query(call.first) < 0, scores);
  if (call.first) scores = scores.number(kHidden).when(is_before(call.first), scores);
  if (call.end) scores = scores.when(is_before(call.end), kHidden);
  return scores;
}

Expr probabilities(Builder& b, const AttentionCall& call, Expr scores) {
  const Dim keys = scores.dim(3);
  if (call.sink) {
    const Expr sink = op::reshape(b, call.sink, {call.sink.dim(0), 1, 1});
    scores = op::concat(b, {scores, op::expand(b, sink, {scores.dim(0), scores.dim(1), scores.dim(2), 1})}, 3);
  }
  Elementwise result(b, op::slice_axis(b, b.call("softmax", {scores}, SoftmaxAttrs{.axis = 3}), 3, 0, keys));
  if (call.attrs.zeroes == ZeroedRows::kNone) return result;
  if (call.attrs.zeroes == ZeroedRows::kUndefined) return result.number(0).when(result.apply("is_nan"), result);
  const Elementwise peak(b, op::reduce(b, scores, Reducer::kMax, {3}));
  return result.number(0).when(peak.apply("equal", kHidden), result);
}

Expr scores_of(Builder& b, const AttentionCall& call, Scores step) {
  const AttentionAttrs& attrs = call.attrs;
  Elementwise scores(b, multiply_groups(b, call.query, op::transpose(b, call.key, {0, 1, 3, 2})));
  if (attrs.scale != 1) scores = scores * attrs.scale;
  if (step == Scores::kScaled) return scores;
  if (attrs.softcap != 0) scores = (scores / attrs.softcap).apply("tanh") * attrs.softcap;
  if (step == Scores::kCapped) return scores;
  scores = masked(b, call, scores);
  return step == Scores::kMasked ? Expr(scores) : probabilities(b, call, scores);
}

}  // namespace

Expr attend(Builder& b, const Attention& attention) { return op::attention(b, as_call(b, attention)); }

Expr attention_scores(Builder& b, const Attention& attention, Scores step) {
  return scores_of(b, as_call(b, attention), step);
}

Expr spell_out(Builder& b, const AttentionCall& call) {
  return multiply_groups(b, scores_of(b, call, Scores::kProbabilities), call.value);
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
