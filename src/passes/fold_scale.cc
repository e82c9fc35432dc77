// Folds a constant scale on each output channel into the weights that make the channel, and merges the biases around
// it:
//
//   (conv(x, w) + b) * s + t  =>  conv(x, w * s) + (b * s + t)
//
// A batch norm arrives as that mul and add. The same goes for conv_transpose and matmul, and through transposes. Every
// step must have no other reader, or the product would be computed twice.

#include <algorithm>
#include <cmath>

#include "ir/elements.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "topi/denormals.h"

namespace kiln {
namespace {

using Floats = std::vector<float>;

/// How far back from a mul or an add the weights are looked for.
constexpr size_t kMaxSteps = 8;

/// A value that is `product + bias`, transposed by `perm`. The product's channels are its last axis.
struct Affine {
  const Binding* product = nullptr;
  Ints perm;
  /// One for each channel, or empty for none.
  Floats bias;
  Span bias_span;

  [[nodiscard]] int64_t channels() const { return product->result().dim(-1).value(); }
  [[nodiscard]] int64_t channel_axis() const { return inverse_permutation(perm).back(); }
};

/// The constant's value for each channel, if it varies along no other axis.
std::optional<Floats> per_channel(const Expr& constant, const Affine& affine) {
  const int64_t count = element_count(constant);
  const std::span<const float> values = constant.elements<float>();
  if (count == 1) return Floats(affine.channels(), values[0]);
  if (count != affine.channels() || !constant.dim(affine.channel_axis()).is(count)) return std::nullopt;
  return Floats(values.begin(), values.end());
}

/// The operand of a binary call that is not a constant, if just one is and that one does not broadcast it.
std::optional<int> variable_operand(const Binding& call) {
  if (call.args[0].is_constant() == call.args[1].is_constant()) return std::nullopt;
  const int index = call.args[0].is_constant() ? 1 : 0;
  return call.args[index].type() == call.result().type() ? std::optional(index) : std::nullopt;
}

bool has_constant_weights(const Binding& call) {
  return (call.is("conv") || call.is("conv_transpose") || call.is("matmul")) && call.args[1].is_constant() &&
         call.args[1].dtype() == DType::kF32 && element_count(call.args[1]) > 0;
}

void add_bias(Affine& affine, const Floats& more, const Span& span) {
  affine.bias.resize(more.size(), 0);
  std::ranges::transform(affine.bias, more, affine.bias.begin(), std::plus<>());
  affine.bias_span = merge(affine.bias_span, span);
}

std::optional<Affine> match(const Expr& value, const Rewriter& rewriter, size_t steps = 0) {
  const Binding* call = rewriter.producer(value);
  if (call == nullptr || rewriter.uses(value) > 1 || steps > kMaxSteps) return std::nullopt;
  if (has_constant_weights(*call)) return Affine{call, identity_permutation(value.rank()), {}, {}};
  if (call->is("transpose")) {
    std::optional<Affine> affine = match(call->args[0], rewriter, steps + 1);
    if (affine) affine->perm = permute(affine->perm, call->attrs.as<TransposeAttrs>().perm);
    return affine;
  }
  const std::optional<int> operand = call->is("add") ? variable_operand(*call) : std::nullopt;
  if (!operand) return std::nullopt;
  std::optional<Affine> affine = match(call->args[*operand], rewriter, steps + 1);
  const std::optional<Floats> bias = affine ? per_channel(call->args[1 - *operand], *affine) : std::nullopt;
  if (!affine || !bias) return std::nullopt;
  add_bias(*affine, *bias, call->span);
  return affine;
}

/// Seen as [groups, outer, channels / groups, inner], the weights have their output channel in axes 0 and 2.
Expr scaled_weights(const Binding& product, const Floats& scales) {
  const Expr& weights = product.args[1];
  const int64_t groups = product.is("conv_transpose") ? product.attrs.as<ConvAttrs>().groups : 1;
  const int axis = product.is("matmul") ? weights.rank() - 1 : static_cast<int>(product.is("conv_transpose"));
  const int64_t channels = weights.dim(axis).value();
  const int64_t inner = dense_strides(weights.shape())[axis].value();
  const int64_t outer = element_count(weights) / (groups * channels * inner);
  const auto fill = [&](std::byte* data) {
    const float* from = weights.elements<float>().data();
    auto* to = reinterpret_cast<float*>(data);
    for (int64_t row = 0; row < groups * outer; ++row) {
      for (const float scale : std::span(scales).subspan(row / outer * channels, channels)) {
        to = std::transform(from, from + inner, to, [scale](float weight) { return weight * scale; });
        from += inner;
      }
    }
  };
  return Expr::constant(weights.type(), Bytes::make(weights.bytes().view.size(), fill), weights.name(),
                        weights.file_bits());
}

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

Expr add_bias_and_transpose(Expr value, const Affine& affine, Rewriter& rewriter) {
  if (!affine.bias.empty()) {
    Ints shape(value.rank(), 1);
    shape.back() = affine.channels();
    rewriter.set_span(affine.bias_span);
    value = rewriter.call("add", {value, Expr::constant(DType::kF32, shape, affine.bias)});
  }
  return op::transpose(rewriter, value, affine.perm);
}

std::optional<std::vector<Expr>> fold(const Binding& call, Rewriter& rewriter) {
  if ((!call.is("mul") && !call.is("add")) || call.result().dtype() != DType::kF32) return std::nullopt;
  const std::optional<int> operand = variable_operand(call);
  if (!operand) return std::nullopt;
  std::optional<Affine> affine = match(call.args[*operand], rewriter);
  if (!affine) return std::nullopt;
  const std::optional<Floats> constants = per_channel(call.args[1 - *operand], *affine);
  if (!constants) return std::nullopt;

  if (call.is("add")) {
    if (affine->bias.empty()) return std::nullopt;
    add_bias(*affine, *constants, call.span);
    return std::vector{add_bias_and_transpose(affine->product->result(), *affine, rewriter)};
  }
  // Weights that other calls share would be stored twice.
  if (rewriter.uses(affine->product->args[1]) > 1) return std::nullopt;
  std::ranges::transform(affine->bias, *constants, affine->bias.begin(), std::multiplies<>());
  Binding product = *affine->product;
  const Expr scaled = Expr::variable(product.result().type());
  product.args[1] = scaled_weights(product, *constants);
  // The weights may overflow or vanish, and a bias overflow, where the result would not.
  const std::span<const float> weights = product.args[1].elements<float>();
  if (!are_finite(weights) || !are_finite(affine->bias) || topi::are_all_tiny(weights)) return std::nullopt;
  product.results = {scaled};
  product.span = merge(product.span, call.span);
  rewriter.append(std::move(product));
  return std::vector{add_bias_and_transpose(scaled, *affine, rewriter)};
}

}  // namespace

Function fold_scale(const Function& function, const Target& /*target*/) { return rewrite(function, fold); }

}  // namespace kiln
