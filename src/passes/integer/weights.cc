#include "passes/integer/weights.h"

#include <algorithm>

#include "fold/evaluate.h"
#include "ir/elements.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"

namespace kiln {
namespace {

/// The filters of a transposed convolution take the most steps from the file's weights.
constexpr int kMostSteps = 12;

/// The constant that `call` gives for other operands, if it is `shape` then.
std::optional<Expr> evaluated(Binding call, std::vector<Expr> args, const Shape& shape) {
  call.results = {Expr::variable({args[0].dtype(), shape})};
  call.args = std::move(args);
  const std::optional<std::vector<Expr>> results = evaluate_constants(call);
  return results ? std::optional(results->front()) : std::nullopt;
}

/// Integers, and scales that broadcast over them.
struct Factors {
  Expr integers, scales;
};

std::optional<Expr> moved_scales(const Binding& move, const Expr& scales) {
  if (scales.rank() == 0) return scales;
  if (move.is("transpose")) {
    return evaluated(move, {scales}, permute(scales.shape(), move.attrs.as<TransposeAttrs>().perm));
  }
  const Shape& whole = move.args[0].shape();
  const std::optional<Expr> each =
      evaluated({.op = &Op::get("expand"), .attrs = ShapeAttrs{.shape = whole}}, {scales}, whole);
  if (!each) return std::nullopt;
  if (!move.is("pad")) return evaluated(move, {*each}, move.result().shape());
  // Any scale is right for a zero, and its neighbour's keeps the channel's scales equal.
  PadAttrs attrs = move.attrs.as<PadAttrs>();
  if (attrs.mode == PadMode::kConstant) attrs.mode = PadMode::kEdge;
  return evaluated({.op = move.op, .attrs = attrs}, {*each, move.args[1]}, move.result().shape());
}

std::optional<Factors> factors_of(const Expr& weights, const Rewriter& rewriter, int steps) {
  const Binding* call = rewriter.producer(weights);
  if (call == nullptr || steps > kMostSteps || !is_static(weights.shape()) || element_count(weights) == 0) {
    return std::nullopt;
  }
  if (call->is("dequantize")) {
    if (!std::ranges::all_of(call->args, &Expr::is_constant) || call->args[0].shape() != weights.shape()) {
      return std::nullopt;
    }
    return Factors{centered_weights(call->args[0], call->args[2]), call->args[1]};
  }
  const bool pads_with_zero = call->is("pad") && is_filled_with(call->args[1], 0);
  if (!call->op->view_rule && !pads_with_zero) return std::nullopt;
  const std::optional<Factors> before = factors_of(call->args[0], rewriter, steps + 1);
  if (!before) return std::nullopt;
  std::vector<Expr> args = {before->integers};
  if (pads_with_zero) args.push_back(Expr::scalar(before->integers.dtype(), 0));
  const std::optional<Expr> integers = evaluated(*call, std::move(args), weights.shape());
  const std::optional<Expr> scales = moved_scales(*call, before->scales);
  if (!integers || !scales) return std::nullopt;
  return Factors{*integers, *scales};
}

}  // namespace

std::optional<QuantizedWeights> find_quantized_weights(const Expr& weights, int channel_axis,
                                                       const Rewriter& rewriter) {
  const std::optional<Factors> factors = factors_of(weights, rewriter, 0);
  if (!factors) return std::nullopt;
  const std::span<const float> all = factors->scales.elements<float>();
  const bool varies = factors->scales.rank() > 0;
  const int64_t channels = varies ? factors->scales.dim(channel_axis).value() : 1;
  const int64_t stride = varies ? dense_strides(factors->scales.shape())[channel_axis].value() : 1;
  std::vector<float> scales(channels);
  for (int64_t channel = 0; channel < channels; ++channel) scales[channel] = all[channel * stride];
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (all[i] != scales[i / stride % channels]) return std::nullopt;
  }
  return QuantizedWeights{factors->integers, std::move(scales)};
}

}  // namespace kiln
