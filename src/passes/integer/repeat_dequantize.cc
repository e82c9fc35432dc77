// Gives each elementwise reader of a `dequantize` its own. Fusion computes nothing twice, so it would store the floats
// that two kernels read, where the bytes are a quarter of the size and cost next to nothing to convert again.
#include "ir/rewrite.h"
#include "passes/integer/grid.h"
#include "passes/passes.h"

namespace kiln {
namespace {

std::optional<std::vector<Expr>> repeat(Binding call, Rewriter& rewriter) {
  if (call.op->fusion_class != Fusion::kElementwise) return std::nullopt;
  bool changed = false;
  for (Expr& arg : call.args) {
    const Binding* shared = rewriter.producer_if(arg, "dequantize");
    if (shared == nullptr || rewriter.uses(arg) == 1) continue;
    Binding own = *shared;
    arg = Expr::variable(arg.type());
    own.results = {arg};
    rewriter.append(std::move(own));
    changed = true;
  }
  if (!changed) return std::nullopt;
  std::vector<Expr> results = call.results;
  rewriter.append(std::move(call));
  return results;
}

}  // namespace

Function repeat_dequantize(const Function& function, const Target& /*target*/) {
  return mentions(function, "dequantize") ? rewrite(function, repeat) : function;
}

}  // namespace kiln
