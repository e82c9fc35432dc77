// Finds layer normalization where an exporter has spelt it out, as all do before opset 17:
//
//   centred = x - mean(x);  centred / sqrt(mean(centred * centred) + epsilon)   =>   normalize(x)
//
// Runs after `simplify`, which turns the square into a product.
#include <algorithm>

#include "ir/ops/reduce.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// The tensor of which `value` is the mean along the last axis, or null.
Expr row_mean_of(const Rewriter& rewriter, const Expr& value) {
  const Binding* mean = rewriter.producer_if(value, "reduce");
  if (mean == nullptr || value.rank() == 0) return {};
  const auto& attrs = mean->attrs.as<ReduceAttrs>();
  Shape last_only(value.rank(), 0);
  last_only.back() = 1;
  return attrs.reducer == Reducer::kMean && attrs.reduced == last_only ? mean->args[0] : Expr();
}

std::optional<std::vector<Expr>> recognize(const Binding& call, Rewriter& rewriter) {
  if (!call.is("div") || call.result().dtype() != DType::kF32) return std::nullopt;
  const Expr& centred = call.args[0];
  const Binding* difference = rewriter.producer_if(centred, "sub");
  const Binding* root = rewriter.producer_if(call.args[1], "sqrt");
  if (difference == nullptr || root == nullptr) return std::nullopt;
  const Expr& x = difference->args[0];
  const Binding* sum = rewriter.producer_if(root->args[0], "add");
  if (sum == nullptr || row_mean_of(rewriter, difference->args[1]) != x || x.type() != call.result().type())
    return std::nullopt;

  const int constant = sum->args[0].is_constant() ? 0 : 1;
  const Expr& epsilon = sum->args[constant];
  const Expr squares = row_mean_of(rewriter, sum->args[1 - constant]);
  if (!epsilon.is_constant() || !volume(epsilon.shape()).is(1) || !squares) return std::nullopt;
  const Binding* product = rewriter.producer_if(squares, "mul");
  if (product == nullptr || std::ranges::count(product->args, centred) != 2) return std::nullopt;

  Span span = rewriter.producer(difference->args[1])->span;
  for (const Binding* part : {difference, product, rewriter.producer(sum->args[1 - constant]), sum, root, &call}) {
    span = merge(span, part->span);
  }
  rewriter.set_span(span);
  return {{rewriter.call("normalize", {x}, NormalizeAttrs{.epsilon = epsilon.elements<float>()[0]})}};
}

}  // namespace

Function recognize_normalize(const Function& function, const Target& /*target*/) {
  return rewrite(function, recognize);
}

}  // namespace kiln
