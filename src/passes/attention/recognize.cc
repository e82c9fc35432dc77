// Makes attention one call, where the target has a kernel for it:
//
//   matmul(softmax(matmul(q, transpose(k)) * scale + mask), v)   =>   attention(q, k, v, first, end, bias)
//
// pattern.cc has the spellings, and key_ranges.cc turns masks into `first` and `end`. For a GPU or an accelerator,
// which take matrix products, and for a call that the kernel does not suit, the pass goes the other way.
// rotation.cc and narrow_cache.cc remove copies from the rotary embeddings and the 16-bit caches before it.
#include <unordered_set>
#include <utility>

#include "ir/compose/attention.h"
#include "ir/element_limit.h"
#include "ir/ops/host.h"
#include "ir/ops/movement.h"
#include "passes/attention/key_ranges.h"
#include "passes/attention/matrices.h"
#include "passes/attention/narrow_cache.h"
#include "passes/attention/pattern.h"
#include "passes/attention/rotation.h"
#include "passes/passes.h"
#include "topi/attention/blockwise.h"

namespace kiln {
namespace {

/// Spares the call its mask and a float32 copy of its cache, as far as it can. Gives whether anything changed.
bool streamline(Builder& b, AttentionCall& call) {
  const Expr key = std::exchange(call.key, before_widening(b, call.key));
  const Expr value = std::exchange(call.value, before_widening(b, call.value));
  return bound_keys(b, call) || call.key != key || call.value != value;
}

Dim size_limit(const Shape& shape) { return less_equal(volume(shape), kMaxElements); }

void collect_size_limits(const Function& function, std::unordered_set<Dim>& limits) {
  for (const Binding& call : function.bindings) {
    for (const Expr& result : call.results) limits.insert(size_limit(result.shape()));
    for (const FunctionPtr& body : call.bodies) collect_size_limits(*body, limits);
  }
}

Function without_guards(Function function, const std::unordered_set<Dim>& conditions) {
  std::erase_if(function.bindings, [&](const Binding& call) {
    return call.is("guard") && conditions.contains(call.attrs.as<GuardAttrs>().condition);
  });
  for (Binding& call : function.bindings) {
    for (FunctionPtr& body : call.bodies) body = std::make_shared<const Function>(without_guards(*body, conditions));
  }
  return function;
}

/// Drops the guards on the sizes of tensors that are gone. That of the scores would stop 8 heads at 16,000 tokens.
Function without_stale_limits(const Function& before, Function after) {
  std::unordered_set<Dim> stale;
  std::unordered_set<Dim> needed;
  collect_size_limits(before, stale);
  collect_size_limits(after, needed);
  std::erase_if(stale, [&](const Dim& limit) { return needed.contains(limit); });
  return without_guards(std::move(after), stale);
}

}  // namespace

Function recognize_attention(const Function& function, const Target& target) {
  const bool is_for_cpu = !target.has_gpu() && target.accelerator.empty();
  const std::unordered_set<Expr> widened_caches = find_widened_caches(function);
  bool changes = !widened_caches.empty();
  const auto rule = [&](const Binding& binding, Rewriter& rewriter) -> std::optional<std::vector<Expr>> {
    if (binding.is("concat") && widened_caches.contains(binding.result()))
      return {{append_in_16_bits(binding, rewriter)}};
    if (const std::optional<Expr> rotated = rotate_without_copies(binding, rewriter)) {
      changes = true;
      return {{*rotated}};
    }
    const bool is_named = binding.is("attention");
    std::optional<AttentionCall> call;
    if (is_named || is_for_cpu) call = is_named ? AttentionCall::of(binding) : match_attention(binding, rewriter);
    if (!call) return std::nullopt;
    const bool is_kept = is_for_cpu && topi::suits_blockwise(*call, target);
    if (!is_kept && !is_named) return std::nullopt;
    if (is_kept && !streamline(rewriter, *call) && is_named) return std::nullopt;
    changes = true;
    const Expr result = is_kept ? op::attention(rewriter, *call) : compose::spell_out(rewriter, *call);
    return {{op::reshape(rewriter, result, binding.result().shape())}};
  };
  const Function rewritten = rewrite(function, rule);
  if (!changes) return function;
  // The layers of a model have each made the same bounds and bias.
  return without_stale_limits(function, eliminate_common_subexpressions(simplify(rewritten, target), target));
}

}  // namespace kiln
