#include "passes/kernel_call.h"

#include <unordered_map>

#include "ir/op.h"

namespace kiln {

Binding make_kernel(std::vector<Binding> calls) {
  Binding kernel{.op = &Op::get("kernel"), .results = calls.back().results};
  Function body;
  std::unordered_map<Expr, Expr> inner;
  for (Binding& call : calls) {
    for (Expr& arg : call.args) {
      if (arg.is_constant()) continue;
      const auto [entry, is_new] = inner.try_emplace(arg);
      if (is_new) {
        entry->second = body.params.emplace_back(Expr::variable(arg.type()));
        kernel.args.push_back(arg);
      }
      arg = entry->second;
    }
    for (Expr& result : call.results) {
      Expr& own = inner[result];
      result = own = Expr::variable(result.type());
    }
    kernel.span = merge(kernel.span, call.span);
  }
  body.results = calls.back().results;
  body.bindings = std::move(calls);
  kernel.bodies = {std::make_shared<const Function>(std::move(body))};
  return kernel;
}

bool is_view_or_concat(const Binding& call) { return call.op->view_rule || call.is("concat"); }

bool needs_kernel(const Binding& call) {
  return call.op->fusion_class != Fusion::kHost && !call.is("kernel") && !is_view_or_concat(call);
}

}  // namespace kiln
