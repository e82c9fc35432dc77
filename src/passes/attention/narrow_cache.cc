// A float16 model computes in float32, which would have each step convert its whole cache there and back:
//
//   all = concat(cast(past), new);  present = cast(all)   =>   present = concat(past, cast(new));  all = cast(present)
//
// Attention then reads `present` itself. It sees the new keys rounded, as the model says and as every later step does.
#include "passes/attention/narrow_cache.h"

#include <algorithm>
#include <unordered_map>

#include "ir/ops/attention.h"
#include "ir/ops/elementwise.h"

namespace kiln {

std::unordered_set<Expr> find_widened_caches(const Function& function) {
  std::unordered_set<Expr> caches;
  std::unordered_map<Expr, const Binding*> producers;
  for (const Binding& call : function.bindings) {
    for (const Expr& result : call.results) producers[result] = &call;
    for (const FunctionPtr& body : call.bodies) caches.merge(find_widened_caches(*body));
  }
  const auto first_operand = [&](const Expr& value, std::string_view op) {
    const auto found = producers.find(value);
    return found != producers.end() && found->second->is(op) ? found->second->args[0] : Expr();
  };
  for (const Expr& present : function.results) {
    if (!is_16_bit_float(present.dtype()) || present.rank() != 4) continue;
    const Expr all = first_operand(present, "cast");
    const Expr past = first_operand(first_operand(all, "concat"), "cast");
    if (std::ranges::count(function.params, past) > 0 && past.dtype() == present.dtype()) caches.insert(all);
  }
  return caches;
}

Expr append_in_16_bits(const Binding& concat, Rewriter& rewriter) {
  const Expr past = rewriter.producer(concat.args[0])->args[0];
  std::vector<Expr> parts = {past};
  for (size_t i = 1; i < concat.args.size(); ++i) parts.push_back(op::cast(rewriter, concat.args[i], past.dtype()));
  return op::cast(rewriter, rewriter.call("concat", parts, concat.attrs), concat.result().dtype());
}

}  // namespace kiln
