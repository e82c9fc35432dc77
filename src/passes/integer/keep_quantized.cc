// Has operators that only move or choose elements work on bytes. `dequantize` sinks below them and `quantize` rises
// above them, until the two meet and cancel, or reach arithmetic:
//
//   max_pool(dequantize(q))       =>  dequantize(max_pool(q))
//   quantize(concat(a, b))        =>  concat(quantize(a), quantize(b))
//   quantize(dequantize(q))       =>  q, if they have one scale and zero point
//
// The second lets a convolution write its bytes straight into the concatenation. Every result is exactly as before.
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/resize.h"
#include "ir/rewrite.h"
#include "passes/integer/grid.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// How many calls a `quantize` rises past.
constexpr int kMostSteps = 16;

/// Whether each element of the result is one of operand 0's, or for a concatenation any operand's, chosen in a way
/// that quantizing them, which keeps their order, would not change.
bool only_selects(const Binding& call) {
  if (call.is("pool")) return call.attrs.as<PoolAttrs>().pooling == Pooling::kMax;
  if (call.is("upsampling")) return call.attrs.as<UpsamplingAttrs>().method == Interpolation::kNearest;
  if (call.is("resize")) {
    const auto& attrs = call.attrs.as<ResizeAttrs>();
    return attrs.method == Interpolation::kNearest && attrs.coordinates != Coordinates::kCrop;
  }
  return call.is("reshape") || call.is("transpose") || call.is("slice") || call.is("concat") || call.is("gather");
}

size_t selected_operands(const Binding& call) { return call.is("concat") ? call.args.size() : 1; }

Expr append_on_bytes(Binding call, Rewriter& rewriter) {
  Expr result = Expr::variable({call.args[0].dtype(), call.result().shape()});
  call.results = {result};
  rewriter.append(std::move(call));
  return result;
}

std::optional<Expr> sink_dequantize(Binding call, Rewriter& rewriter) {
  const bool pads_with_zero = call.is("pad") && is_filled_with(call.args[1], 0);
  if (!pads_with_zero && !only_selects(call)) return std::nullopt;
  const Binding* first = rewriter.producer_if(call.args[0], "dequantize");
  const std::optional<Grid> grid = Grid::of(first);
  const bool is_any_scale_right = call.op->view_rule || pads_with_zero;
  if (first == nullptr || first->args[1].rank() != 0 || first->args[2].rank() != 0) return std::nullopt;
  if (!grid && !is_any_scale_right) return std::nullopt;
  // Weights are left for integer-kernels to find, but a table of embeddings stays 8-bit.
  if (first->args[0].is_constant() && !call.is("gather")) return std::nullopt;

  for (size_t i = 0; i < selected_operands(call); ++i) {
    const Binding* source = rewriter.producer_if(call.args[i], "dequantize");
    if (i > 0 && Grid::of(source) != grid) return std::nullopt;
    call.args[i] = source->args[0];
  }
  if (pads_with_zero) call.args[1] = first->args[2];
  const Expr moved = append_on_bytes(std::move(call), rewriter);
  rewriter.set_span(first->span);
  return rewriter.call("dequantize", {moved, first->args[1], first->args[2]});
}

/// `x` as the call `quantize` would quantize it.
Expr quantized(const Expr& x, const Binding& quantize, Rewriter& rewriter, int steps) {
  const Binding* source = rewriter.producer(x);
  if (source != nullptr && source->is("dequantize") && Grid::of(source) == Grid::of(&quantize)) return source->args[0];
  // Above a slice or a gather there is more to quantize, which pays only if nothing else needs those floats.
  const bool rises = source != nullptr && only_selects(*source) && rewriter.uses(x) == 1 && steps < kMostSteps &&
                     !source->is("gather") && (!source->is("slice") || rewriter.uses(source->args[0]) == 1);
  if (!rises) return rewriter.call("quantize", {x, quantize.args[1], quantize.args[2]});
  Binding moved = *source;
  for (size_t i = 0; i < selected_operands(moved); ++i) {
    moved.args[i] = quantized(moved.args[i], quantize, rewriter, steps + 1);
  }
  return append_on_bytes(std::move(moved), rewriter);
}

std::optional<std::vector<Expr>> apply_rules(const Binding& call, Rewriter& rewriter) {
  if (call.is("quantize") && Grid::of(&call)) return std::vector{quantized(call.args[0], call, rewriter, 0)};
  if (std::optional<Expr> sunk = sink_dequantize(call, rewriter)) return std::vector{*sunk};
  return std::nullopt;
}

}  // namespace

Function keep_quantized(const Function& function, const Target& /*target*/) {
  return mentions(function, "dequantize") ? rewrite(function, apply_rules) : function;
}

}  // namespace kiln
