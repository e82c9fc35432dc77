// Turns float sums over dequantized tensors into integer ones, by taking the scales out of them:
//
//   conv(dequantize(q, s, z), dequantize(w, t, 0))  =>  cast(integer_conv(q, w, z)) * (s * t)
//
// and the same for matmul, average pools and means. What follows (bias, activation, quantize) stays as it is, and
// becomes the kernel's epilogue. Runs before constant folding, which would turn the weights into floats.
#include <limits>

#include "fold/evaluate.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/reduce.h"
#include "passes/integer/grid.h"
#include "passes/integer/weights.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using Found = std::optional<Expr>;

/// The `dequantize` that makes `x`, if it has one scale and zero point.
const Binding* dequantized_as_a_whole(const Expr& x, const Rewriter& rewriter) {
  const Binding* call = rewriter.producer_if(x, "dequantize");
  return call != nullptr && call->args[1].rank() == 0 && call->args[2].rank() == 0 ? call : nullptr;
}

bool fits_int32(const Dim& terms, int64_t largest_weight) {
  return terms.upper_bound() <= std::numeric_limits<int32_t>::max() / (255 * largest_weight);
}

/// Stands for `call`: the integer operator `name`, times the scale of `input` and one of `scales` for each channel.
Expr scaled_sums(const Binding& call, std::string_view name, const Binding& input, const Expr& weights, Attrs attrs,
                 std::vector<float> scales, Rewriter& rewriter) {
  std::vector<Expr> args = {input.args[0], input.args[2]};
  if (weights) args.insert(args.begin() + 1, weights);
  const Expr sums = Expr::variable({DType::kI32, call.result().shape()});
  rewriter.append({&Op::get(name), std::move(args), std::move(attrs), {sums}, {}, call.span});

  const std::optional<float> known = single_float(input.args[1]);
  for (float& scale : scales) scale *= known.value_or(1);
  Ints shape(scales.size() == 1 ? 0 : sums.rank(), 1);
  if (!shape.empty()) shape.back() = std::ssize(scales);
  Expr factor = Expr::constant(DType::kF32, shape, scales);
  if (!known) factor = rewriter.call("mul", {factor, input.args[1]});
  return rewriter.call("mul", {op::cast(rewriter, sums, DType::kF32), factor});
}

Found find_product(const Binding& call, const Binding& input, Rewriter& rewriter) {
  const bool is_conv = call.is("conv");
  const Expr& w = call.args[1];
  // Only these ranks have tuned integer kernels.
  if (w.rank() != (is_conv ? 4 : 2)) return std::nullopt;
  const int channel_axis = is_conv ? 0 : 1;
  const std::optional<QuantizedWeights> weights = find_quantized_weights(w, channel_axis, rewriter);
  if (!weights) return std::nullopt;
  const int64_t depth = element_count(w) / w.dim(channel_axis).value();
  if (!fits_int32(depth, weights->integers.dtype() == DType::kI8 ? 128 : 255)) return std::nullopt;
  return scaled_sums(call, is_conv ? "integer_conv" : "integer_matmul", input, weights->integers, call.attrs,
                     weights->scales, rewriter);
}

/// The sum of a window is a depthwise convolution with ones.
Found find_pool(const Binding& call, const Binding& input, Rewriter& rewriter) {
  constexpr int64_t kMostOnes = 1 << 20;
  const auto& pool = call.attrs.as<PoolAttrs>();
  if (pool.pooling != Pooling::kSum || pool.window.size() != 2) return std::nullopt;
  const Dim channels = call.result().dim(3);
  const Shape shape = {channels, 1, pool.window[0], pool.window[1]};
  if (!channels.is_static() || channels.is(0) || volume(shape).value() > kMostOnes) return std::nullopt;
  const Expr ones = Expr::constant(DType::kI8, to_ints(shape), std::vector<int8_t>(volume(shape).value(), 1));
  const ConvAttrs attrs{.strides = pool.strides,
                        .dilations = pool.dilations,
                        .before = pool.before,
                        .after = pool.after,
                        .groups = channels.value()};
  return scaled_sums(call, "integer_conv", input, ones, attrs, {1}, rewriter);
}

Found find_global_pool(const Binding& call, const Binding& input, Rewriter& rewriter) {
  ReduceAttrs attrs = call.attrs.as<ReduceAttrs>();
  if ((attrs.reducer != Reducer::kSum && attrs.reducer != Reducer::kMean) || !is_static(attrs.reduced)) {
    return std::nullopt;
  }
  Shape summed;
  for (int axis = 0; axis < call.args[0].rank(); ++axis) {
    if (!attrs.reduced[axis].is(0)) summed.push_back(call.args[0].dim(axis));
  }
  // A single axis is the row of a normalization, which has tuned float kernels.
  const Dim count = volume(summed);
  if (summed.size() < 2 || !count.is_static() || count.is(0) || !fits_int32(count, 1)) return std::nullopt;
  const float scale = attrs.reducer == Reducer::kMean ? 1 / static_cast<float>(count.value()) : 1;
  attrs.reducer = Reducer::kSum;
  return scaled_sums(call, "integer_sum", input, {}, attrs, {scale}, rewriter);
}

/// PyTorch exports the weights of quantization-aware training as floats, with a QuantizeLinear after them.
bool may_make_weights(const Binding& call) {
  const bool is_simple = call.is("quantize") || call.is("cast") || call.is("reshape") || call.is("transpose");
  return is_simple && std::ranges::all_of(call.args, &Expr::is_constant);
}

std::optional<std::vector<Expr>> apply_rules(const Binding& call, Rewriter& rewriter) {
  if (may_make_weights(call)) return evaluate_constants(call);
  const Binding* input = call.args.empty() ? nullptr : dequantized_as_a_whole(call.args[0], rewriter);
  if (input == nullptr) return std::nullopt;
  Found found;
  if (call.is("conv") || call.is("matmul")) found = find_product(call, *input, rewriter);
  if (call.is("pool")) found = find_pool(call, *input, rewriter);
  if (call.is("reduce")) found = find_global_pool(call, *input, rewriter);
  return found ? std::optional(std::vector{*found}) : std::nullopt;
}

}  // namespace

Function find_integer_kernels(const Function& function, const Target& /*target*/) {
  return mentions(function, "dequantize") ? rewrite(function, apply_rules) : function;
}

}  // namespace kiln
