// Finds layer and RMS normalization where an exporter has spelt them out, as all do before opsets 17 and 23:
//
//   y / sqrt(mean(y * y) + epsilon)                =>   normalize_rms(y)
//   y * (1 / sqrt(mean(y * y) + epsilon))          =>   normalize_rms(y)
//   either of those, where y = x - mean(x)         =>   normalize(x)
//
// Runs after `simplify`, which turns the square into a product.
#include <algorithm>

#include "ir/elements.h"
#include "ir/ops/reduce.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// Follows values to the calls that make them, and gathers the spans of those.
class Match {
 public:
  explicit Match(const Rewriter& rewriter) : rewriter_(rewriter) {}

  [[nodiscard]] const Span& span() const { return span_; }

  const Binding* producer(const Expr& value, std::string_view op) {
    const Binding* call = value ? rewriter_.producer_if(value, op) : nullptr;
    if (call != nullptr) span_ = merge(call->span, span_);
    return call;
  }

  /// The tensor of which `value` is the mean along the last axis, or null.
  Expr row_mean_of(const Expr& value) {
    const Binding* mean = producer(value, "reduce");
    if (mean == nullptr || value.rank() == 0) return {};
    const auto& attrs = mean->attrs.as<ReduceAttrs>();
    Shape last_only(value.rank(), 0);
    last_only.back() = 1;
    return attrs.reducer == Reducer::kMean && attrs.reduced == last_only ? mean->args[0] : Expr();
  }

  /// The tensor of which `value` is the reciprocal, or null.
  Expr reciprocal_of(const Expr& value) {
    const Binding* quotient = producer(value, "div");
    return quotient != nullptr && is_filled_with(quotient->args[0], 1) ? quotient->args[1] : Expr();
  }

  /// The epsilon for which `value` is sqrt(mean(y * y) + epsilon).
  std::optional<float> epsilon_of_root(const Expr& value, const Expr& y) {
    const Binding* root = producer(value, "sqrt");
    const Binding* sum = root != nullptr ? producer(root->args[0], "add") : nullptr;
    if (sum == nullptr) return std::nullopt;
    const int constant = sum->args[0].is_constant() ? 0 : 1;
    const Expr& epsilon = sum->args[constant];
    if (!epsilon.is_constant() || !volume(epsilon.shape()).is(1)) return std::nullopt;
    const Binding* product = producer(row_mean_of(sum->args[1 - constant]), "mul");
    if (product == nullptr || std::ranges::count(product->args, y) != 2) return std::nullopt;
    return epsilon.elements<float>()[0];
  }

  /// The x for which `y` is x - mean(x), or null.
  Expr uncentred(const Expr& y) {
    const Binding* difference = producer(y, "sub");
    if (difference == nullptr || row_mean_of(difference->args[1]) != difference->args[0]) return {};
    return difference->args[0].type() == y.type() ? difference->args[0] : Expr();
  }

 private:
  const Rewriter& rewriter_;
  Span span_;
};

std::optional<std::vector<Expr>> recognize(const Binding& call, Rewriter& rewriter) {
  if ((!call.is("div") && !call.is("mul")) || call.result().dtype() != DType::kF32) return std::nullopt;
  for (int side = 0; side < (call.is("mul") ? 2 : 1); ++side) {
    const Expr& y = call.args[side];
    const Expr& other = call.args[1 - side];
    Match rms(rewriter);
    const std::optional<float> epsilon = rms.epsilon_of_root(call.is("mul") ? rms.reciprocal_of(other) : other, y);
    if (!epsilon || y.type() != call.result().type()) continue;

    Match layer = rms;
    const Expr x = layer.uncentred(y);
    rewriter.set_span(merge((x ? layer : rms).span(), call.span));
    return {{rewriter.call(x ? "normalize" : "normalize_rms", {x ? x : y}, NormalizeAttrs{.epsilon = *epsilon})}};
  }
  return std::nullopt;
}

}  // namespace

Function recognize_normalize(const Function& function, const Target& /*target*/) {
  return rewrite(function, recognize);
}

}  // namespace kiln
