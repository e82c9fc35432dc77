// The steps between the two products, of which any but the softmax may be missing:
//
//   matmul(q, k) -> scale -> tanh -> scale -> add or where, each any number of times -> softmax -> NaN to 0 ->
//   matmul(v)
//
// Reshapes of the leading axes, and round trips through a 16-bit float, may come anywhere.
#include "passes/attention/pattern.h"

#include <algorithm>
#include <cmath>

#include "ir/elements.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "passes/attention/matrices.h"

namespace kiln {
namespace {

/// How many calls the search may look at. It tries both operands of each sum.
constexpr int kMostTried = 64;

/// A call on the way, and which of its operands holds the scores.
struct Step {
  const Binding* call;
  int scores = 0;
};
using Steps = std::vector<Step>;

/// The number that a `where` puts in place of the scores.
std::optional<float> fill_of(const Rewriter& rewriter, Expr x) {
  while (const Binding* expand = rewriter.producer_if(x, "expand")) x = expand->args[0];
  if (!x.is_constant() || element_count(x) != 1 || !(x.elements<float>()[0] < 0)) return std::nullopt;
  return x.elements<float>()[0];
}

bool only_moves(const Binding& call) {
  if (!call.is("cast")) return restacks(call);
  const auto is_float_of_16_or_32 = [](const Expr& x) {
    return x.dtype() == DType::kF32 || is_16_bit_float(x.dtype());
  };
  return is_float_of_16_or_32(call.args[0]) && is_float_of_16_or_32(call.result());
}

/// Whether `call` takes a corner of each matrix. Broadcasting adds such a slice where a guard has made two sizes equal.
bool crops(const Binding& call) {
  if (!call.is("slice") || stack_of(call.args[0]) != stack_of(call.result())) return false;
  const auto& attrs = call.attrs.as<SliceAttrs>();
  return attrs.starts == Shape(attrs.starts.size(), 0) && attrs.steps == Shape(attrs.steps.size(), 1);
}

Expr corner(Builder& b, const Expr& x, const Dim& rows, const Dim& columns) {
  return op::slice_axis(b, op::slice_axis(b, x, -2, 0, rows), -1, 0, columns);
}

/// The operands of `call` that may hold the scores.
std::vector<int> ways_back(const Rewriter& rewriter, const Binding& call) {
  if (only_moves(call) || call.is("expand") || crops(call)) return {0};
  if (call.result().dtype() != DType::kF32) return {};
  if (call.is("tanh")) return {0};
  if (const auto scaling = as_scaling(call)) return {scaling->first == call.args[0] ? 0 : 1};
  if (call.is("add")) return {0, 1};
  if (call.is("where") && fill_of(rewriter, call.args[2])) return {1};
  if (call.is("where") && fill_of(rewriter, call.args[1])) return {2};
  return {};
}

/// Appends the steps from `scores` back to the first product.
bool trace_scores(const Rewriter& rewriter, const Expr& scores, Steps& steps, int& budget) {
  const Binding* call = rewriter.producer(scores);
  if (call == nullptr || rewriter.uses(scores) != 1 || --budget < 0) return false;
  if (call->is("matmul")) return steps.push_back({call}), scores.dtype() == DType::kF32;
  for (const int operand : ways_back(rewriter, *call)) {
    const Expr& earlier = call->args[operand];
    if (call->op->fusion_class == Fusion::kElementwise && earlier.shape() != scores.shape()) continue;
    steps.push_back({call, operand});
    if (trace_scores(rewriter, earlier, steps, budget)) return true;
    steps.pop_back();
  }
  return false;
}

/// The scores whose rows `call` takes the softmax of, or null. ONNX's version converter flattens them around it.
Expr softmax_operand(const Rewriter& rewriter, const Binding& call) {
  const Binding* softmax = call.is("reshape") ? rewriter.producer(call.args[0]) : &call;
  if (softmax == nullptr || !softmax->is("softmax")) return {};
  const Expr& rows = softmax->args[0];
  const auto& attrs = softmax->attrs.as<SoftmaxAttrs>();
  if (attrs.axis != rows.rank() - 1 || attrs.logarithm) return {};
  if (softmax == &call) return rows;
  const Binding* flatten = rewriter.producer_if(rows, "reshape");
  const bool is_undone =
      flatten != nullptr && flatten->args[0].shape() == call.result().shape() && rows.dim(-1) == call.result().dim(-1);
  return is_undone && rewriter.uses(rows) == 1 && rewriter.uses(call.args[0]) == 1 ? flatten->args[0] : Expr();
}

/// Appends the steps from `weights` back to the softmax, and gives its scores or null.
Expr trace_weights(const Rewriter& rewriter, Expr weights, Steps& steps, ZeroedRows& zeroes) {
  int readers = 1;
  while (const Binding* call = rewriter.uses(weights) == readers ? rewriter.producer(weights) : nullptr) {
    steps.push_back({call});
    if (Expr scores = softmax_operand(rewriter, *call)) return scores;
    const Binding* test = call->is("where") ? rewriter.producer_if(call->args[0], "is_nan") : nullptr;
    if (test != nullptr && test->args[0] == call->args[2] && is_filled_with(call->args[1], 0) &&
        rewriter.uses(call->args[0]) == 1 && call->args[2].shape() == weights.shape()) {
      zeroes = ZeroedRows::kUndefined;
      steps.push_back({test});
      readers = 2;
      weights = call->args[2];
    } else if (only_moves(*call) || call->is("expand")) {
      readers = 1;
      weights = call->args[0];
    } else {
      break;
    }
  }
  return {};
}

/// Follows the steps forwards, gathering the scales into one and the masks into one bias.
class Gatherer {
 public:
  Gatherer(Rewriter& rewriter, Dim heads, Shape scores, bool is_cropped, AttentionAttrs& attrs)
      : b_(rewriter), heads_(std::move(heads)), scores_(std::move(scores)), is_cropped_(is_cropped), attrs_(attrs) {}

  bool take(const Step& step) {
    const Binding& call = *step.call;
    if (const auto scaling = as_scaling(call)) return scale(scaling->second);
    if (call.is("tanh")) return !bias_ && std::exchange(attrs_.softcap, 1) == 0;
    if (call.is("add")) return add(call.args[1 - step.scores], call);
    if (call.is("where")) return replace(call, step.scores);
    return true;
  }

  /// [batch, heads, queries, keys], or null.
  [[nodiscard]] const Expr& bias() const { return bias_; }

 private:
  [[nodiscard]] Expr aligned(const Expr& x, const Binding& reader) const {
    const Expr grouped = by_heads(b_, {x, stack_of(reader.result())}, heads_);
    Shape shape = scores_;
    for (int axis = 0; axis < 4; ++axis) {
      if (grouped.dim(axis).is(1)) shape[axis] = 1;
    }
    return op::expand(b_, is_cropped_ ? corner(b_, grouped, shape[2], shape[3]) : grouped, shape);
  }

  bool scale(double factor) {
    if (replaces_) return false;
    attrs_.scale *= factor;
    attrs_.softcap *= factor;
    if (bias_) bias_ = op::mul(b_, bias_, Expr::scalar(DType::kF32, factor));
    return true;
  }

  bool add(const Expr& term, const Binding& sum) {
    // Such a bias is as large as the scores. Transposing it costs what not storing them saves.
    const bool is_own = term.shape() == sum.result().shape() && !heads_.is(1) && !scores_[2].is(1) &&
                        b_.uses(term) == 1 && b_.producer(term) != nullptr && b_.producer_if(term, "expand") == nullptr;
    if (is_own || attrs_.floor != AttentionAttrs::kOverwhelming) return false;
    bias_ = bias_ ? op::add(b_, bias_, aligned(term, sum)) : aligned(term, sum);
    return true;
  }

  bool replace(const Binding& where, int scores) {
    const float fill = fill_of(b_, where.args[3 - scores]).value_or(0);
    // Only with no other mask can a moderate fill be told from a bias.
    if (attrs_.floor != AttentionAttrs::kOverwhelming || (fill > attrs_.floor && bias_)) return false;
    attrs_.floor = std::max<double>(attrs_.floor, fill);
    std::vector<Expr> args = {aligned(where.args[0], where), {}, {}};
    args[scores] = bias_ ? bias_ : Expr::scalar(DType::kF32, 0);
    args[3 - scores] = Expr::scalar(DType::kF32, fill);
    bias_ = op::elementwise(b_, "where", args);
    replaces_ = true;
    return true;
  }

  Rewriter& b_;
  Dim heads_;
  Shape scores_;
  bool is_cropped_;
  AttentionAttrs& attrs_;
  Expr bias_;
  bool replaces_ = false;
};

/// The last axis of the first stack that has several, since a single one may hold the batch too.
Dim count_heads(Rewriter& rewriter, const Steps& steps) {
  const Binding& first = *steps.back().call;
  for (const Step& step : steps) {
    if (step.call->result().rank() > 3) return step.call->result().dim(-3);
  }
  const Binding* reshape = rewriter.producer_if(first.args[0], "reshape");
  if (reshape != nullptr && restacks(*reshape) && reshape->args[0].rank() > 3 &&
      stack_of(first.args[0]) == stack_of(first.result()))
    return reshape->args[0].dim(-3);
  return first.result().rank() == 3 ? first.result().dim(0) : 1;
}

bool fits_float(double factor) { return std::isnormal(static_cast<float>(factor)) && std::abs(factor) < 1e30; }

}  // namespace

std::optional<AttentionCall> match_attention(const Binding& product, Rewriter& rewriter) {
  if (!product.is("matmul") || product.result().dtype() != DType::kF32) return std::nullopt;
  AttentionCall call;
  Steps steps;
  const Expr scores = trace_weights(rewriter, product.args[0], steps, call.attrs.zeroes);
  if (!scores) return std::nullopt;
  const Binding* softmax = steps.back().call;
  int budget = kMostTried;
  if (!trace_scores(rewriter, scores, steps, budget)) return std::nullopt;
  const Binding& first = *steps.back().call;
  // Constant weights are better off packed, in a dense layer.
  if (first.args[1].is_constant() || product.args[1].is_constant()) return std::nullopt;
  if (stack_of(product.args[0]) != stack_of(product.result())) return std::nullopt;

  const Dim heads = count_heads(rewriter, steps);
  const Dim keys = product.args[1].dim(-2);
  const bool is_cropped = std::ranges::any_of(steps, [](const Step& step) { return step.call->is("slice"); });
  Span span;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    span = merge(span, step->call->span);
    if (step->call == softmax && softmax->is("reshape")) span = merge(span, rewriter.producer(softmax->args[0])->span);
    if (!step->call->is("expand")) continue;
    // Broadcasting against a mask adds these for sizes that may be 1. The second product rules that out for the keys.
    const auto keeps = [&](int axis) { return step->call->args[0].dim(axis) == step->call->result().dim(axis); };
    const bool keeps_matrices = is_cropped ? keeps(-2) && keeps(-1) : keeps(-1) || first.result().dim(-1) == keys;
    if (!keeps_heads(*step->call, heads) || !keeps_matrices) return std::nullopt;
  }
  rewriter.set_span(merge(span, product.span));

  const Shape stack = stack_of(product.result());
  const Dim batch = !stack.empty() && stack.back() == heads ? volume(Shape(stack.begin(), stack.end() - 1))
                                                            : floor_div(volume(stack), heads);
  const Dim queries = product.result().dim(-2);
  Matrices query = origin_of(rewriter, first.args[0], stack_of(first.result()), heads, true, false);
  Matrices key = origin_of(rewriter, first.args[1], stack_of(first.result()), heads, true, true);
  const Matrices value = origin_of(rewriter, product.args[1], stack, heads, false, false);
  if (is_cropped) {
    query.value = corner(rewriter, query.value, queries, query.value.dim(-1));
    key.value = corner(rewriter, key.value, keys, key.value.dim(-1));
  }
  call.attrs.scale = query.factor * key.factor;
  Gatherer gatherer(rewriter, heads, {batch, heads, queries, product.args[0].dim(-1)}, is_cropped, call.attrs);
  for (auto step = steps.rbegin(); step->call != softmax; ++step) {
    if (!gatherer.take(*step)) return std::nullopt;
  }
  if (!fits_float(call.attrs.scale) || (call.attrs.softcap != 0 && !fits_float(call.attrs.softcap)))
    return std::nullopt;

  const auto shared_by_heads = [&](const Matrices& matrices) {
    const Expr x = by_heads(rewriter, matrices, heads, /*shares_heads=*/true);
    return x.dim(0).is(1) ? x : op::expand(rewriter, x, {batch, x.dim(1), x.dim(2), x.dim(3)});
  };
  call.query = op::expand(rewriter, op::cast(rewriter, by_heads(rewriter, query, heads), DType::kF32),
                          {batch, heads, queries, query.value.dim(-1)});
  call.key = shared_by_heads(key);
  call.value = shared_by_heads(value);
  if (call.key.dim(1) != call.value.dim(1)) return std::nullopt;
  if (gatherer.bias()) call.bias = op::transpose(rewriter, gatherer.bias(), {0, 1, 3, 2});
  return call;
}

}  // namespace kiln
