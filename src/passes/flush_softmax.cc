// Lets a softmax give 0 in place of a denormal where only matrix products read it, as in attention:
//
//   matmul(softmax(x), v)  =>  matmul(softmax(x) {flushes}, v)
//
// Inside a sum of products that is harmless. A mask of -100, which Swin has, makes most of the probabilities denormal,
// and on some CPUs each product with one takes over a hundred cycles.
#include <algorithm>
#include <unordered_set>

#include "ir/op.h"
#include "ir/ops/reduce.h"
#include "passes/passes.h"

namespace kiln {

Function flush_softmax(const Function& function, const Target& target) {
  Function result = function;
  // The values that something other than a matrix product reads, directly or through views.
  std::unordered_set<Expr> exact(function.results.begin(), function.results.end());
  for (auto call = result.bindings.rbegin(); call != result.bindings.rend(); ++call) {
    for (FunctionPtr& body : call->bodies) body = std::make_shared<const Function>(flush_softmax(*body, target));
    const bool is_needed_exactly =
        std::ranges::any_of(call->results, [&](const Expr& value) { return exact.contains(value); });
    if (call->is("softmax") && !is_needed_exactly) {
      SoftmaxAttrs attrs = call->attrs.as<SoftmaxAttrs>();
      attrs.flushes = true;
      call->attrs = attrs;
    }
    const bool only_passes_on = call->op->view_rule && !is_needed_exactly;
    if (!call->is("matmul") && !only_passes_on) exact.insert(call->args.begin(), call->args.end());
  }
  return result;
}

}  // namespace kiln
