// Weights less their zero point may not fit int8, but they span at most 256 values. Taking an offset out of them lets
// them be stored and multiplied as bytes:
//
//   integer_matmul(x, w, z)  =>  integer_matmul(x, w - offset, z) + offset * integer_sum(x, z)
//
// For a convolution, the sums are over each window as well as the channels. One with groups is left as it is, since
// it would need sums for each group.
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/reduce.h"
#include "ir/rewrite.h"
#include "passes/integer/bytes.h"
#include "passes/integer/grid.h"

namespace kiln {
namespace {

struct Split {
  Expr bytes;
  /// One for all, or one for each channel.
  std::vector<int32_t> offsets;
};

/// The weights of `channels` channels take turns, `run` neighbours at a time.
std::optional<Split> split(const Expr& weights, int64_t channels, int64_t run) {
  const std::span<const int16_t> values = weights.elements<int16_t>();
  const auto for_each = [&](const auto& visit) {
    for (int64_t i = 0; i < std::ssize(values);) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (const int64_t end = i + run; i < end; ++i) visit(channel, values[i]);
      }
    }
  };
  std::vector<int32_t> least(channels), greatest(channels);
  for_each([&](int64_t channel, int32_t value) {
    least[channel] = std::min(least[channel], value);
    greatest[channel] = std::max(greatest[channel], value);
  });
  std::vector<int32_t> offsets;
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (greatest[channel] - least[channel] > 255) return std::nullopt;
    offsets.push_back(least[channel] + 128);
  }
  std::vector<int8_t> bytes;
  bytes.reserve(values.size());
  for_each([&](int64_t channel, int32_t value) { bytes.push_back(static_cast<int8_t>(value - offsets[channel])); });
  return Split{Expr::constant(DType::kI8, to_ints(weights.shape()), bytes), std::move(offsets)};
}

/// What the call would give for one channel of weights that are all 1.
Expr sums_of_inputs(const Binding& call, Rewriter& rewriter) {
  ReduceAttrs channels;
  channels.reduced.assign(call.args[0].rank(), 0);
  channels.reduced.back() = 1;
  Expr sums = rewriter.call("integer_sum", {call.args[0], call.args[2]}, channels);
  if (call.is("integer_matmul")) return sums;
  const auto& conv = call.attrs.as<ConvAttrs>();
  const Shape& weights = call.args[1].shape();
  const Expr pooled =
      Expr::variable({DType::kI32, {call.result().dim(0), call.result().dim(1), call.result().dim(2), 1}});
  const PoolAttrs windows{.pooling = Pooling::kSum,
                          .window = {weights[2].value(), weights[3].value()},
                          .strides = conv.strides,
                          .dilations = conv.dilations,
                          .before = conv.before,
                          .after = conv.after};
  rewriter.append({&Op::get("pool"), {sums}, windows, {pooled}, {}, call.span});
  return pooled;
}

std::optional<std::vector<Expr>> take_offset_out(const Binding& call, Rewriter& rewriter) {
  const bool is_conv = call.is("integer_conv");
  if (!is_conv && !call.is("integer_matmul")) return std::nullopt;
  const Expr& weights = call.args[1];
  if (!weights.is_constant() || weights.dtype() != DType::kI16 || weights.rank() != (is_conv ? 4 : 2))
    return std::nullopt;
  const int64_t count = element_count(weights);
  if (count == 0 || (is_conv && call.attrs.as<ConvAttrs>().groups > 1)) return std::nullopt;
  const int64_t channels = weights.dim(is_conv ? 0 : 1).value();
  std::optional<Split> parts = split(weights, 1, count);
  if (!parts) parts = split(weights, channels, is_conv ? count / channels : 1);
  if (!parts) return std::nullopt;

  // An offset for each channel, even if they are equal, keeps the number out of the code, which equal layers share.
  parts->offsets.resize(channels, parts->offsets.front());
  const Expr offsets = Expr::constant(DType::kI32, {channels}, parts->offsets);
  const Expr sums = sums_of_inputs(call, rewriter);
  Binding narrow = call;
  narrow.args[1] = parts->bytes;
  const Expr products = narrow.results[0] = Expr::variable(call.result().type());
  rewriter.append(std::move(narrow));
  return std::vector{op::add(rewriter, products, op::mul(rewriter, sums, offsets))};
}

}  // namespace

Function offset_weights(const Function& function, const Target& target) {
  const bool has_products = mentions(function, "integer_matmul") || mentions(function, "integer_conv");
  return has_products && !target.has_gpu() && target.accelerator.empty() ? rewrite(function, take_offset_out)
                                                                         : function;
}

}  // namespace kiln
