// Spells out an instance or group normalization of an image, in operators that take any layout:
//
//   reshape(normalize(reshape(x, [N, groups, rest])), x.shape)  =>  (x - mean) / sqrt(variance(x, mean) + epsilon)
//
// `normalize` wants each group's elements in one row, which between channels-last convolutions takes a transposing
// copy before it and another after.
#include <algorithm>
#include <unordered_set>

#include "ir/compose/normalization.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// With fewer, the vectors along the channels would be mostly empty.
constexpr int64_t kFewestChannels = 8;

/// [N or 1, groups or 1, 1] as one value for each channel of `x`.
Expr for_each_channel(Builder& b, const Expr& value, const Expr& x) {
  if (value.rank() == 0) return value;
  Shape shape(x.rank(), 1);
  shape[0] = value.dim(0);
  shape[1] = x.dim(1);
  return op::reshape(b, op::expand(b, value, {value.dim(0), value.dim(1), floor_div(x.dim(1), value.dim(1))}), shape);
}

/// Replaces each channel's value by the mean of its group's.
Expr pooled(Builder& b, const Expr& values, const Dim& groups) {
  if (groups == values.dim(1)) return values;
  const Expr grouped = op::reshape(b, values, {values.dim(0), groups, floor_div(values.dim(1), groups)});
  return for_each_channel(b, op::reduce(b, grouped, Reducer::kMean, {2}), values);
}

Expr normalized(Builder& b, const Expr& x, const Dim& groups, float epsilon) {
  Ints spatial = identity_permutation(x.rank());
  spatial.erase(spatial.begin(), spatial.begin() + 2);
  const Expr mean = pooled(b, op::reduce(b, x, Reducer::kMean, spatial), groups);
  const Expr variance = pooled(b, op::variance(b, x, mean, spatial), groups);
  const compose::Elementwise deviation = compose::standard_deviation(b, variance, epsilon);
  return (compose::Elementwise(b, x) - mean) * (deviation.number(1) / deviation);
}

class Speller {
 public:
  std::optional<std::vector<Expr>> operator()(const Binding& call, Rewriter& rewriter) {
    if (call.results.size() != 1) return std::nullopt;
    if (call.is("reshape")) return spell_out(call, rewriter);
    const auto is_image = [&](const Expr& arg) { return channels_last_.contains(arg); };
    const bool starts = call.is("transpose") && call.result().rank() >= 3 &&
                        call.attrs.as<TransposeAttrs>().perm[1] == call.result().rank() - 1;
    const bool keeps_layout = call.op->fusion_class == Fusion::kElementwise || call.op->permute_rule;
    if (call.is("transpose") ? starts : keeps_layout && std::ranges::any_of(call.args, is_image))
      channels_last_.insert(call.result());
    return std::nullopt;
  }

 private:
  /// Exporters give a group normalization a scale and a shift for each group, before its last reshape.
  static bool adjusts_groups(const Binding* call) {
    return call != nullptr && (call->is("mul") || call->is("add")) && call->args[0].type() == call->result().type() &&
           (call->args[1].rank() == 0 || call->args[1].dim(-1).is(1));
  }

  std::optional<std::vector<Expr>> spell_out(const Binding& reshape, Rewriter& rewriter) {
    std::vector<const Binding*> adjustments;
    const Binding* normalize = rewriter.producer(reshape.args[0]);
    for (; adjusts_groups(normalize); normalize = rewriter.producer(normalize->args[0]))
      adjustments.insert(adjustments.begin(), normalize);
    if (normalize == nullptr || !normalize->is("normalize") || normalize->result().rank() != 3) return std::nullopt;
    const Expr& rows = normalize->args[0];
    const Binding* flatten = rewriter.producer_if(rows, "reshape");
    if (flatten == nullptr) return std::nullopt;
    const Expr& x = flatten->args[0];
    if (!channels_last_.contains(x) || x.type() != reshape.result().type() || x.dim(0) != rows.dim(0) ||
        x.dim(1).value_or(0) < kFewestChannels || rows.dim(1).value_or(0) < 1 ||
        !floor_mod(x.dim(1), rows.dim(1)).is(0))
      return std::nullopt;

    rewriter.set_span(normalize->span);
    Expr y = normalized(rewriter, x, rows.dim(1), normalize->attrs.as<NormalizeAttrs>().epsilon);
    for (const Binding* adjustment : adjustments)
      y = op::elementwise(rewriter, adjustment->op->name, {y, for_each_channel(rewriter, adjustment->args[1], x)});
    channels_last_.insert(y);
    return std::vector{y};
  }

  /// The values that `layout` will make channels-last.
  std::unordered_set<Expr> channels_last_;
};

}  // namespace

Function normalize_channels(const Function& function, const Target& target) {
  return target.has_gpu() ? function : rewrite(function, Speller());
}

}  // namespace kiln
